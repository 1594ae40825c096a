// An hwtrace plugin for a made-up PMU that logs DMA transfers.
//
//   cc -O2 -shared -fPIC -I path/to/plugin-api/include acme_dma.c -o libacme_dma.so
#include <stdio.h>
#include <stdlib.h>

#include "hwtrace_plugin.h"

enum { RECORD_BYTES = 16, BATCH = 256, TEXT_BYTES = 32 };
enum { TIME, ADDRESS, BYTES, CHANNEL, DIRECTION, COLUMN_COUNT };

static const Hwtrace_Label directions[] = {{0, HWTRACE_STR("read")}, {1, HWTRACE_STR("write")}};
static const Hwtrace_Column columns[] = {
    {.name = HWTRACE_STR("time"), .help = HWTRACE_STR("When the transfer ended"), .role = Hwtrace_Role_TIME},
    {.name = HWTRACE_STR("address"), .help = HWTRACE_STR("Where it started"),
     .kind = Hwtrace_ColumnType_HEX, .flags = Hwtrace_COLUMN_LISTED},
    {.name = HWTRACE_STR("bytes"), .help = HWTRACE_STR("Its size"),
     .role = Hwtrace_Role_BYTES, .flags = Hwtrace_COLUMN_LISTED},
    {.name = HWTRACE_STR("channel"), .help = HWTRACE_STR("Who moved it"), .flags = Hwtrace_COLUMN_LISTED},
    {.name = HWTRACE_STR("direction"), .help = HWTRACE_STR("Which way"), .labels = HWTRACE_SLICE(directions),
     .kind = Hwtrace_ColumnType_ENUM, .flags = Hwtrace_COLUMN_LISTED},
};
static const Hwtrace_Measure measures[] = {
    {.name = HWTRACE_STR("transfers"), .aggregate = Hwtrace_Aggregate_COUNT},
    {.name = HWTRACE_STR("moved"), .aggregate = Hwtrace_Aggregate_SUM, .argument = HWTRACE_STR("bytes")},
};
static const Hwtrace_View views[] = {
    {.title = HWTRACE_STR("Transfers by channel"), .sort = HWTRACE_STR("channel,direction")},
};
static const Hwtrace_Table table = {.name = HWTRACE_STR("records"), .columns = HWTRACE_SLICE(columns),
                                    .measures = HWTRACE_SLICE(measures), .views = HWTRACE_SLICE(views)};

// Where each column starts in a record; the next one's start is its end.
static const int starts[COLUMN_COUNT + 1] = {0, 8, 12, 14, 15, RECORD_BYTES};

static uint64_t field(const uint8_t *record, uint32_t column) {
  uint64_t value = 0;
  for (int at = starts[column + 1] - 1; at >= starts[column]; at--) value = value << 8 | record[at];
  return value;
}

static uint64_t min(uint64_t a, uint64_t b) { return a < b ? a : b; }

static Hwtrace_Status fail(Hwtrace_Failure *failure, Hwtrace_Str reason) {
  failure->explain(failure->state, reason);
  return Hwtrace_Status_FAILED;
}

// The trace outlives the session, so it can be the session.
static Hwtrace_Status open_session(const Hwtrace_Trace *trace, void **session, Hwtrace_Failure *failure) {
  if (trace->info.len < 8 || field(trace->info.items, TIME) != 1)
    return fail(failure, (Hwtrace_Str)HWTRACE_STR("the trace is not in format 1; get a newer plugin"));
  *session = (void *)trace;
  return Hwtrace_Status_OK;
}

static void free_session(void *session) {}

// Each AUX buffer is one source.
static int starts_queue(const Hwtrace_Trace *trace, size_t chunk) {
  return chunk == 0 || trace->chunks.items[chunk].queue != trace->chunks.items[chunk - 1].queue;
}

static Hwtrace_Status describe(void *session, Hwtrace_Description *out, Hwtrace_Failure *failure) {
  const Hwtrace_Trace *trace = session;
  for (size_t chunk = 0; chunk < trace->chunks.len; chunk++)
    if (starts_queue(trace, chunk))
      out->source(out->state, &(Hwtrace_Source){HWTRACE_STR("DMA"), trace->chunks.items[chunk].cpu, Hwtrace_NO_ID});
  out->offer(out->state, Hwtrace_OFFERS_PACKETS);
  out->table(out->state, &table);
  return Hwtrace_Status_OK;
}

static Hwtrace_Status plan(void *session, const Hwtrace_Request *request, Hwtrace_Plan *out,
                           Hwtrace_Failure *failure) {
  const Hwtrace_Trace *trace = session;
  uint64_t step = (request->unit_bytes / RECORD_BYTES + 1) * RECORD_BYTES;
  uint32_t sources = 0;
  for (size_t chunk = 0; chunk < trace->chunks.len; chunk++) {
    sources += starts_queue(trace, chunk);
    for (uint64_t at = 0, len = trace->chunks.items[chunk].data.len; at < len; at += step)
      out->unit(out->state, &(Hwtrace_Unit){{chunk, at}, {chunk, min(at + step, len)}, sources - 1, 0});
  }
  return Hwtrace_Status_OK;
}

typedef struct {
  const Hwtrace_Trace *trace;
  Hwtrace_Request request;
} Reader;

static Hwtrace_Status new_decoder(void *session, Hwtrace_Request request, Hwtrace_Host host, void **decoder,
                                  Hwtrace_Failure *failure) {
  Reader *reader = *decoder = malloc(sizeof *reader);
  if (!reader) return fail(failure, (Hwtrace_Str)HWTRACE_STR("out of memory"));
  *reader = (Reader){session, request};
  return Hwtrace_Status_OK;
}

static void pass_rows(const Reader *reader, Hwtrace_Position at, size_t count, Hwtrace_Sink *sink) {
  const uint8_t *records = reader->trace->chunks.items[at.chunk].data.items + at.offset;
  uint64_t cells[COLUMN_COUNT][BATCH];
  Hwtrace_Values wanted[COLUMN_COUNT];
  size_t wanted_count = reader->request.columns.len;
  for (size_t i = 0; i < wanted_count; i++) {
    for (size_t row = 0; row < count; row++)
      cells[i][row] = field(records + row * RECORD_BYTES, reader->request.columns.items[i]);
    wanted[i] = (Hwtrace_Values){.values = {cells[i], count}};
  }
  sink->rows(sink->state, &(Hwtrace_Rows){at.chunk, count, {wanted, wanted_count}});
}

static void pass_packets(const Reader *reader, Hwtrace_Position at, size_t count, Hwtrace_Sink *sink) {
  const uint8_t *records = reader->trace->chunks.items[at.chunk].data.items + at.offset;
  Hwtrace_Packet packets[BATCH];
  char text[BATCH * TEXT_BYTES];
  size_t used = 0;
  for (size_t row = 0; row < count; row++) {
    const uint8_t *record = records + row * RECORD_BYTES;
    int len = snprintf(text + used, TEXT_BYTES, "channel %u, %u bytes", (unsigned)field(record, CHANNEL),
                       (unsigned)field(record, BYTES));
    packets[row] = (Hwtrace_Packet){at.offset + row * RECORD_BYTES, RECORD_BYTES, len};
    used += len;
  }
  sink->packets(sink->state, &(Hwtrace_Packets){at.chunk, {packets, count}, {records, count * RECORD_BYTES},
                                                {(const uint8_t *)text, used}});
}

static Hwtrace_Status decode(void *decoder, const Hwtrace_Unit *unit, Hwtrace_Sink *sink, Hwtrace_Failure *failure) {
  const Reader *reader = decoder;
  Hwtrace_Position at = unit->start;
  for (size_t count; (count = min((unit->end.offset - at.offset) / RECORD_BYTES, BATCH));
       at.offset += count * RECORD_BYTES)
    (reader->request.product == Hwtrace_Product_PACKETS ? pass_packets : pass_rows)(reader, at, count, sink);
  if (at.offset < unit->end.offset)
    sink->problem(sink->state, &(Hwtrace_Problem){
        .kind = Hwtrace_ProblemKind_UNSYNCHRONISED, .count = 1, .detail = HWTRACE_STR("a record is cut short"),
        .file_offset = reader->trace->chunks.items[at.chunk].file_offset + at.offset,
        .bytes = unit->end.offset - at.offset, .address = Hwtrace_NO_ADDRESS});
  return Hwtrace_Status_OK;
}

static const Hwtrace_Str pmus[] = {HWTRACE_STR("acme_dma*")};
static const uint32_t info_types[] = {1000};
static const Hwtrace_DecoderTable decoder_table = {
    .matcher = {HWTRACE_SLICE(pmus), HWTRACE_SLICE(info_types)},
    .open = open_session, .describe = describe, .plan = plan, .new_decoder = new_decoder,
    .decode = decode, .free_decoder = free, .free_session = free_session};
static const Hwtrace_Interface interfaces[] = {{.id = HWTRACE_STR("decoder/1"), .table = &decoder_table}};
static const Hwtrace_Descriptor descriptor = {
    .name = HWTRACE_STR("acme-dma"), .version = HWTRACE_STR("1.0.0"),
    .api_requirement = HWTRACE_STR("1"), .interfaces = HWTRACE_SLICE(interfaces)};

const Hwtrace_Descriptor *hwtrace_plugin(size_t index) { return index == 0 ? &descriptor : NULL; }
