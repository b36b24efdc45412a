// Compresses and decompresses with Zstandard. Usage: zstd.wasm DOCUMENT ROUNDS

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum { MAX_BYTES = 1 << 20, LEVEL = 7 };

static char text[MAX_BYTES], packed[2 * MAX_BYTES], unpacked[MAX_BYTES];

int main(int argc, char **argv) {
  FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
  if (!file) return 1;
  size_t length = fread(text, 1, MAX_BYTES, file);
  for (long round = strtol(argv[2], NULL, 10); round > 0; round--) {
    size_t size = ZSTD_compress(packed, sizeof packed, text, length, LEVEL);
    if (ZSTD_isError(size) || ZSTD_decompress(unpacked, MAX_BYTES, packed, size) != length) return 1;
    printf("%zu %d\n", size, memcmp(text, unpacked, length));
  }
  return 0;
}
