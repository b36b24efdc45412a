// Sorts the words of a document by a recursive quicksort, and their hashes by a merge sort.
// Usage: sort.wasm DOCUMENT ROUNDS

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BYTES = 1 << 20, MAX_WORDS = 1 << 17 };

static char text[MAX_BYTES];
static const char *words[MAX_WORDS], *sorted[MAX_WORDS];
static unsigned hashes[MAX_WORDS], spare[MAX_WORDS];

static void quicksort(const char **items, int count) {
  if (count < 2) return;
  const char *pivot = items[count / 2];
  int low = 0, high = count - 1;
  while (low <= high) {
    while (strcmp(items[low], pivot) < 0) low++;
    while (strcmp(items[high], pivot) > 0) high--;
    if (low <= high) {
      const char *item = items[low];
      items[low++] = items[high];
      items[high--] = item;
    }
  }
  quicksort(items, high + 1);
  quicksort(items + low, count - low);
}

static void merge_sort(unsigned *items, int count) {
  if (count < 2) return;
  int half = count / 2, left = 0, right = half, next = 0;
  merge_sort(items, half);
  merge_sort(items + half, count - half);
  while (left < half && right < count) spare[next++] = items[left] <= items[right] ? items[left++] : items[right++];
  while (left < half) spare[next++] = items[left++];
  for (int at = 0; at < next; at++) items[at] = spare[at];
}

int main(int argc, char **argv) {
  FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
  if (!file || !fread(text, 1, MAX_BYTES - 1, file)) return 1;
  int count = 0;
  for (char *word = strtok(text, " \n"); word && count < MAX_WORDS; word = strtok(NULL, " \n")) words[count++] = word;
  for (unsigned round = strtoul(argv[2], NULL, 10); round > 0; round--) {
    for (int at = 0; at < count; at++) {
      sorted[at] = words[at];
      hashes[at] = (at + round * words[at][0]) * 2654435761U;
    }
    quicksort(sorted, count);
    merge_sort(hashes, count);
    printf("%s %u\n", sorted[count / 2], hashes[count / 2]);
  }
  return 0;
}
