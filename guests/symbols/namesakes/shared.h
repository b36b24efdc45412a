// Each file reaches this header by another path, and it is still one function.
static inline void shared(volatile int *counter) {
  ++*counter;
}
