// The program of the demo capture: it sorts, checksums and searches numbers in ways that give a
// varied call tree, with recursion, indirect calls, inlining and a branch that never runs.
// It needs no C library. README.md says how to build and trace it.

// No headers, whose paths would reach the debug info.
typedef __SIZE_TYPE__ size_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT32_TYPE__ uint32_t;

#define NOINLINE __attribute__((noinline, noclone))

enum { COUNT = 400, ROUNDS = 3, QUEENS = 6, SMALL = 8 };

typedef int (*comparison)(uint32_t, uint32_t);

static uint32_t numbers[COUNT];
static uint32_t random_state = 1;

static long system_call(long number, long first, long second, long third) {
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = first;
  register long x1 __asm__("x1") = second;
  register long x2 __asm__("x2") = third;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}

NOINLINE static void print(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  system_call(64, 1, (long)text, (long)length);
}

NOINLINE static uint32_t next_random(void) {
  random_state = random_state * 1664525 + 1013904223;
  return random_state >> 20;
}

NOINLINE static void fill(uint32_t *values, size_t count) {
  for (size_t i = 0; i < count; i++) values[i] = next_random();
}

NOINLINE static int ascending(uint32_t left, uint32_t right) { return left < right; }

NOINLINE static int descending(uint32_t left, uint32_t right) { return left > right; }

static inline void swap(uint32_t *left, uint32_t *right) {
  uint32_t held = *left;
  *left = *right;
  *right = held;
}

NOINLINE static void insertion_sort(uint32_t *values, size_t count, comparison before) {
  for (size_t i = 1; i < count; i++)
    for (size_t j = i; j > 0 && before(values[j], values[j - 1]); j--)
      swap(&values[j], &values[j - 1]);
}

NOINLINE static size_t partition(uint32_t *values, size_t count, comparison before) {
  size_t last = count - 1, split = 0;
  for (size_t i = 0; i < last; i++)
    if (before(values[i], values[last])) swap(&values[i], &values[split++]);
  swap(&values[split], &values[last]);
  return split;
}

NOINLINE static void quicksort(uint32_t *values, size_t count, comparison before) {
  if (count <= SMALL) {
    insertion_sort(values, count, before);
    return;
  }
  size_t split = partition(values, count, before);
  quicksort(values, split, before);
  quicksort(values + split + 1, count - split - 1, before);
}

NOINLINE static int is_sorted(const uint32_t *values, size_t count, comparison before) {
  for (size_t i = 1; i < count; i++)
    if (before(values[i], values[i - 1])) return 0;
  return 1;
}

NOINLINE static uint32_t crc_byte(uint32_t crc, uint8_t byte) {
  crc ^= byte;
  for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
}

NOINLINE static uint32_t checksum(const uint32_t *values, size_t count) {
  uint32_t crc = 0xffffffff;
  for (size_t i = 0; i < count; i++) crc = crc_byte(crc_byte(crc, values[i]), values[i] >> 8);
  return ~crc;
}

NOINLINE static uint32_t sort_round(comparison before) {
  fill(numbers, COUNT);
  quicksort(numbers, COUNT, before);
  if (!is_sorted(numbers, COUNT, before)) print("the sort failed\n");
  return checksum(numbers, COUNT);
}

NOINLINE static int is_attacked(const int *columns, int row, int column) {
  for (int earlier = 0; earlier < row; earlier++) {
    int across = columns[earlier] - column, down = row - earlier;
    if (across == 0 || across == down || across == -down) return 1;
  }
  return 0;
}

NOINLINE static int place_queens(int *columns, int row) {
  if (row == QUEENS) return 1;
  int solutions = 0;
  for (int column = 0; column < QUEENS; column++) {
    if (is_attacked(columns, row, column)) continue;
    columns[row] = column;
    solutions += place_queens(columns, row + 1);
  }
  return solutions;
}

NOINLINE int main(void) {
  uint32_t sum = 0;
  for (int round = 0; round < ROUNDS; round++) {
    sum ^= sort_round(round % 2 ? descending : ascending);
    print("sorted\n");
  }
  int columns[QUEENS];
  return place_queens(columns, 0) == 4 && sum != 0 ? 0 : 1;
}

void _start(void) {
  system_call(93, main(), 0, 0);
  __builtin_unreachable();
}
