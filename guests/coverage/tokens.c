// Counts the tokens of its argument. It is built for wasm, and natively with clang's own coverage.
#include <stdio.h>
#include <stdlib.h>

enum kind { NUMBER, WORD, OPERATOR, STRING, KINDS };

static inline __attribute__((always_inline)) int is_between(int c, int low, int high) {
  if (c < low)
    return 0;
  if (c > high)
    return 0;
  return 1;
}

static const char *skip_string(const char *text) {
  do {
    text++;
  } while (*text && *text != '"');
  return text;
}

static int digits(unsigned long number) {
  if (number < 10)
    return 1;
  return 1 + digits(number / 10);
}

static void refuse(int c) {
  printf("stopped at %c\n", c);
  exit(3);
}

static void scan(const char *text, int *counts) {
  while (*text) {
    if (is_between(*text, '0', '9')) {
      char *end;
      counts[NUMBER] += digits(strtoul(text, &end, 10));
      text = end;
      continue;
    }
    if (is_between(*text, 'a', 'z') || *text == '_') {
      counts[WORD]++;
      goto next;
    }
    switch (*text) {
    case '*':
      counts[OPERATOR]++;
      __attribute__((fallthrough));
    case '+':
      counts[OPERATOR]++;
      break;
    case '"':
      counts[STRING]++;
      text = skip_string(text);
      break;
    case ',':
      return;
    case '!':
      refuse(*text);
      break;
    default:
      break;
    }
  next:
    text++;
  }
}

int main(int argc, char **argv) {
  int counts[KINDS] = {0};
  for (int i = 1; i < argc; i++)
    scan(argv[i], counts);
  for (int kind = 0; kind < KINDS; kind++) {
    if (counts[kind] > 1000)
      puts("many");
    else
      printf("%d\n", counts[kind]);
  }
  return 0;
}
