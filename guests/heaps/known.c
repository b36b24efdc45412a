// Each function's comment gives the objects and bytes that it allocates, and those that it leaks.
#include <stdint.h>
#include <stdlib.h>

#define APART __attribute__((noinline))

static void *volatile kept;

// 3 objects of 300 bytes in all, all leaked.
APART static void leak(void) {
  for (int i = 0; i < 3; i++) kept = malloc(100);
}

// 1 object of 8,000,000 bytes.
APART static void spike(void) { free(calloc(1000, 8000)); }

// 3 objects of 100,066 bytes in all. The last, of 50 bytes, is leaked.
APART static void resize(void) {
  void *block = realloc(NULL, 16);
  void *moved = realloc(block, 100000);
  if (!moved) abort();
  void *refused = realloc(moved, SIZE_MAX / 2);
  if (refused) abort();
  void *shrunk = realloc(moved, 50);
  if (!shrunk) abort();
  kept = shrunk;
}

// 2 objects of 1,536 bytes in all. The one of 512 bytes is leaked.
APART static void align(void) {
  void *block = NULL;
  if (posix_memalign(&block, 3, 77) == 0 || posix_memalign(&block, 256, 1024) != 0) abort();
  free(block);
  kept = aligned_alloc(64, 512);
}

// Nothing.
APART static void fail(void) {
  free(NULL);
  kept = malloc(SIZE_MAX / 2);
  kept = calloc(SIZE_MAX / 2, 4);
}

// Nothing, but 20,000 bytes of the shadow stack.
APART static void deep(void) {
  char frame[20000];
  kept = frame;
  kept = NULL;
}

int main(void) {
  leak();
  resize();
  align();
  spike();
  fail();
  deep();
}
