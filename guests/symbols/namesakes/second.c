// `step` has the name and the line of the one in first.c, and is called 5 times.
#include "../namesakes/shared.h"

static void step(volatile int *counter) {
  shared(counter);
}

void second(volatile int *counter) {
  for (int i = 0; i < 5; i++) step(counter);
}
