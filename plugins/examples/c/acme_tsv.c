// An hwtrace output format: tab-separated values.
//
//   cc -O2 -shared -fPIC -I path/to/plugin-api/include acme_tsv.c -o libacme_tsv.so
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hwtrace_plugin.h"

typedef struct {
  Hwtrace_ColumnType kind;
  // Where the next row's text starts, in a text column.
  const uint8_t *text;
} Cursor;

typedef struct {
  // The line of names, until it has been written.
  char *header;
  Cursor columns[];
} Tsv;

static void put(Hwtrace_OutputFile *out, const void *bytes, size_t len) {
  out->append(out->state, (Hwtrace_Slice_u8){bytes, len});
}

// Text comes from the capture, so control characters must not reach the file.
static void put_text(Hwtrace_OutputFile *out, const uint8_t *text, size_t len) {
  for (size_t i = 0; i < len; i++) put(out, text[i] < ' ' ? (const uint8_t *)" " : text + i, 1);
}

static void put_number(Hwtrace_OutputFile *out, Hwtrace_ColumnType kind, uint64_t value) {
  char text[32];
  double real;
  memcpy(&real, &value, sizeof real);
  if (kind == Hwtrace_ColumnType_REAL) snprintf(text, sizeof text, "%.15g", real);
  else if (kind == Hwtrace_ColumnType_SIGNED) snprintf(text, sizeof text, "%" PRId64, (int64_t)value);
  else snprintf(text, sizeof text, kind == Hwtrace_ColumnType_HEX ? "0x%" PRIx64 : "%" PRIu64, value);
  put(out, text, strlen(text));
}

static void free_tsv(void *formatter) {
  if (formatter) free(((Tsv *)formatter)->header);
  free(formatter);
}

// The request is only lent, so what is needed of it is copied.
static Hwtrace_Status open_tsv(const Hwtrace_FormatRequest *request, void **formatter, Hwtrace_Failure *failure) {
  size_t count = request->columns.len, size = 1;
  for (size_t i = 0; i < count; i++) size += request->columns.items[i].name.len + 1;
  Tsv *tsv = *formatter = calloc(1, sizeof *tsv + count * sizeof(Cursor));
  if (!tsv || !(tsv->header = calloc(size, 1))) {
    free_tsv(tsv);
    failure->explain(failure->state, (Hwtrace_Str)HWTRACE_STR("out of memory"));
    return Hwtrace_Status_FAILED;
  }
  for (size_t i = 0; i < count; i++) {
    const Hwtrace_Column *column = &request->columns.items[i];
    tsv->columns[i].kind = column->kind;
    strncat(tsv->header, (const char *)column->name.items, column->name.len);
    strcat(tsv->header, i + 1 < count ? "\t" : "\n");
  }
  return Hwtrace_Status_OK;
}

static Hwtrace_Status put_header(void *formatter, Hwtrace_OutputFile *out, Hwtrace_Failure *failure) {
  Tsv *tsv = formatter;
  put(out, tsv->header, strlen(tsv->header));
  tsv->header[0] = 0;
  return Hwtrace_Status_OK;
}

static Hwtrace_Status put_rows(void *formatter, const Hwtrace_Rows *rows, Hwtrace_OutputFile *out,
                               Hwtrace_Failure *failure) {
  Tsv *tsv = formatter;
  put_header(tsv, out, failure);
  for (size_t row = 0; row < rows->len; row++)
    for (size_t i = 0; i < rows->columns.len; i++) {
      const Hwtrace_Values *cells = &rows->columns.items[i];
      Cursor *column = &tsv->columns[i];
      uint64_t value = cells->values.items[row];
      if (column->kind == Hwtrace_ColumnType_TEXT) {
        if (row == 0) column->text = cells->present.items;
        put_text(out, column->text, value);
        column->text += value;
      } else if (cells->present.len == 0 || cells->present.items[row]) {
        put_number(out, column->kind, value);
      }
      put(out, i + 1 < rows->columns.len ? "\t" : "\n", 1);
    }
  return Hwtrace_Status_OK;
}

static const Hwtrace_FormatterTable table = {
    .format = {.name = HWTRACE_STR("tsv"), .help = HWTRACE_STR("A header, then cells between tabs")},
    .open = open_tsv, .rows = put_rows, .finish = put_header, .free_formatter = free_tsv};
static const Hwtrace_Interface interfaces[] = {{.id = HWTRACE_STR("formatter/1"), .table = &table}};
static const Hwtrace_Descriptor descriptor = {
    .name = HWTRACE_STR("acme-tsv"), .version = HWTRACE_STR("1.0.0"),
    .api_requirement = HWTRACE_STR("1.1"), .interfaces = HWTRACE_SLICE(interfaces)};

const Hwtrace_Descriptor *hwtrace_plugin(size_t index) { return index == 0 ? &descriptor : NULL; }
