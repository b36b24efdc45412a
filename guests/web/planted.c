// Each mode has one line to find, which is marked, among others that look as busy.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 500, SCORES = 2000 };

void *volatile seen;

__attribute__((noinline)) static unsigned *scores_of(unsigned round) {
  unsigned *scores = malloc(SCORES * sizeof *scores);
  for (unsigned at = 0; at < SCORES; at++) scores[at] = (at + round) * 2654435761U;
  return scores;
}

__attribute__((noinline)) static unsigned rank(const unsigned *scores) {
  unsigned lower = 0;
  for (unsigned own = 0; own < 100; own++) {
    for (unsigned at = 0; at < SCORES; at++) lower += scores[at] < scores[own]; // planted: slow
  }
  return lower;
}

__attribute__((noinline)) static void remember(unsigned round) {
  char *entry = malloc(4000); // planted: leak
  seen = memset(entry, (int)round, 4000);
}

int main(int count, char **arguments) {
  const char *mode = count > 1 ? arguments[1] : "";
  unsigned sum = 0;
  for (unsigned round = 0; round < ROUNDS; round++) {
    unsigned *scores = scores_of(round);
    sum += scores[round];
    if (strcmp(mode, "slow") == 0) sum += rank(scores);
    if (strcmp(mode, "leak") == 0) remember(round);
    free(scores);
  }
  printf("%u\n", sum);
}
