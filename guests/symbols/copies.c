// Emscripten's memcpy is partly an assembly file, whose addresses Binaryen does not all update.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  (void)argv;
  size_t size = argc * 100000;
  char *from = malloc(size), *to = malloc(size);
  for (int i = 0; i < 100; i++) {
    memset(from, i, size);
    memcpy(to, from, size);
  }
  printf("%d\n", to[5]);
}
