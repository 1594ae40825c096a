// Megabytes of hot code: 16,384 functions, called in random order. Build it with -O0.
#include <stdlib.h>

#define STEP(n) \
  if (x >> (n) % 13 & 1) x = x * 33 + (n); \
  else x ^= x >> 7;
#define DEFINE(n) \
  static unsigned f##n(unsigned x) { STEP(0##n) STEP(0##n + 3) STEP(0##n + 5) return x; }
#define LIST(n) f##n,
#define TIMES4(m, n) m(n##0) m(n##1) m(n##2) m(n##3)
#define TIMES16(m, n) TIMES4(m, n##0) TIMES4(m, n##1) TIMES4(m, n##2) TIMES4(m, n##3)
#define TIMES64(m, n) TIMES16(m, n##0) TIMES16(m, n##1) TIMES16(m, n##2) TIMES16(m, n##3)
#define TIMES256(m, n) TIMES64(m, n##0) TIMES64(m, n##1) TIMES64(m, n##2) TIMES64(m, n##3)
#define TIMES1K(m, n) TIMES256(m, n##0) TIMES256(m, n##1) TIMES256(m, n##2) TIMES256(m, n##3)
#define TIMES4K(m, n) TIMES1K(m, n##0) TIMES1K(m, n##1) TIMES1K(m, n##2) TIMES1K(m, n##3)
#define ALL(m) TIMES4K(m, 0) TIMES4K(m, 1) TIMES4K(m, 2) TIMES4K(m, 3)

ALL(DEFINE)
static unsigned (*const functions[])(unsigned) = {ALL(LIST)};

int main(int argc, char **argv) {
  unsigned x = 1, place = 1;
  for (long calls = 1000L * atoi(argv[argc - 1]); calls--;) {
    place = place * 1664525 + 1013904223;
    x = functions[place >> 18](x + place);
  }
  return 0;
}
