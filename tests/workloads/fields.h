/* Writes down where each field of a program's objects is, by the compiler's own arithmetic. */
#include <stdio.h>
#include <stdlib.h>

static FILE *truth;

static void note(const volatile void *at, size_t size, int kind, const char *type, const char *field) {
    const char *name = kind == 5 ? "pointer" : kind == 8 ? "real" : kind == 12 ? "record" : "integer";
    fprintf(truth, "%zu %zu %s %s %s\n", (size_t)at, size, name, type, field);
}

#define FIELD(type, object, field) \
    note(&(object)->field, sizeof (object)->field, __builtin_classify_type((object)->field), #type, #field)
#define SCALAR(value) note(&(value), sizeof(value), __builtin_classify_type(value), "-", "-")
#define EACH(i, count) for (long i = 0; i < (count); i++)
#define WORK __attribute__((noinline))
