// `main` has lines in two files, and is one function.
void first(volatile int *counter);
void second(volatile int *counter);

int main(void) {
  volatile int counter = 0;
  first(&counter);
#line 100 "elsewhere.inc"
  second(&counter);
  return counter != 8;
}
