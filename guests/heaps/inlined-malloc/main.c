// Calls through pointers keep `malloc` and `free` as functions. The other calls are inlined.
#include <stddef.h>

void *malloc(size_t);
void free(void *);

void *volatile sink;
volatile int size = 48;
void *(*volatile allocate)(size_t) = malloc;
void (*volatile release)(void *) = free;

// 10,000 objects of 640,000 bytes in all.
__attribute__((noinline, export_name("through_pointers"))) void through_pointers(void) {
  for (int i = 0; i < 10000; i++) release(sink = allocate(64));
}

// 100,000 objects that no probe sees.
__attribute__((noinline)) void inlined(void) {
  for (int i = 0; i < 100000; i++) free(sink = malloc(size));
}

__attribute__((export_name("_start"))) void start(void) {
  through_pointers();
  inlined();
}
