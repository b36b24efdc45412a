// Answers made-up requests, and has a leak to find.
// Usage: leak.wasm [REQUESTS]. `examples/build` makes the module.
#include <stdlib.h>
#include <string.h>

enum { USERS = 64, PAGE_BYTES = 8000 };

typedef struct {
  char *token;
  unsigned visits;
} User;

static User *users[USERS];

__attribute__((noinline)) static User *log_in(unsigned id) {
  if (!users[id]) {
    users[id] = calloc(1, sizeof(User));
  }
  users[id]->token = malloc(96);
  memset(users[id]->token, 'a' + (int)id % 26, 96);
  return users[id];
}

__attribute__((noinline)) static char *render(const User *user) {
  char *page = malloc(PAGE_BYTES);
  memset(page, user->token[0], PAGE_BYTES);
  return page;
}

int main(int argc, char **argv) {
  int requests = argc > 1 ? atoi(argv[1]) : 20000;
  for (int request = 0; request < requests; request++) {
    User *user = log_in((unsigned)request % USERS);
    char *page = render(user);
    user->visits += page[request % PAGE_BYTES] != 0;
    free(page);
  }
  return 0;
}
