// `step` has the name and the line of the one in second.c, and is called 3 times.
#include "shared.h"

static void step(volatile int *counter) {
  shared(counter);
}

void first(volatile int *counter) {
  for (int i = 0; i < 3; i++) step(counter);
}
