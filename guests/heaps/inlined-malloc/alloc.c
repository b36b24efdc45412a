// An allocator that is small enough for link-time optimization to inline.
#include <stddef.h>

enum { GRAIN = 16, BINS = 64, PAGE = 65536 };

static unsigned char *top, *end;
static void *bins[BINS];

void *malloc(size_t size) {
  size_t bin = (size + GRAIN - 1) / GRAIN;
  if (bin < BINS && bins[bin]) {
    void *block = bins[bin];
    bins[bin] = *(void **)block;
    return block;
  }
  size_t total = (bin + 1) * GRAIN;
  if ((size_t)(end - top) < total) {
    size_t pages = total / PAGE + 1;
    top = (unsigned char *)(__builtin_wasm_memory_grow(0, pages) * PAGE);
    end = top + pages * PAGE;
  }
  *(size_t *)top = bin;
  void *block = top + GRAIN;
  top += total;
  return block;
}

void free(void *block) {
  if (!block) return;
  size_t bin = *(size_t *)((char *)block - GRAIN);
  if (bin < BINS) {
    *(void **)block = bins[bin];
    bins[bin] = block;
  }
}
