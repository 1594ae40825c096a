// Small loops whose branches follow the data: sorting, hashing and binary search.
#include <stdlib.h>

enum { COUNT = 1 << 15, SLOTS = 1 << 16 };
static unsigned keys[COUNT], slots[SLOTS];

static int compare(const void *a, const void *b) {
  unsigned left = *(const unsigned *)a, right = *(const unsigned *)b;
  return (left > right) - (left < right);
}

int main(int argc, char **argv) {
  for (int round = atoi(argv[argc - 1]); round--;) {
    for (int slot = 0; slot < SLOTS; slot++) slots[slot] = 0;
    for (int i = 0; i < COUNT; i++) {
      unsigned key = keys[i] = rand() | 1, slot = key * 2654435761u % SLOTS;
      while (slots[slot] && slots[slot] != key) slot = (slot + 1) % SLOTS;
      slots[slot] = key;
    }
    qsort(keys, COUNT, sizeof *keys, compare);
    for (int slot = 0; slot < SLOTS; slot++)
      if (slots[slot] && !bsearch(&slots[slot], keys, COUNT, sizeof *keys, compare)) return 1;
  }
  return 0;
}
