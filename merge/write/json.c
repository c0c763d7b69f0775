/* Writes Chrome trace JSON, as docs/timeline.md describes it: the whole timeline in one file, or
 * one file for each rank. */
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/codec/gzip_file.h"
#include "merge/codec/put.h"
#include "merge/write/args.h"
#include "merge/write/json_chunk.h"
#include "store/file_names.h"

#define CHUNK_BYTES (512 << 10)

struct json_writer {
    struct writer writer;
    struct gzip_file *output;
    struct json_chunk chunk;
    struct buffer text; /* text that follows the chunk; rare entries are formatted here directly */
    bool has_entries;

    /* If each rank gets a file: the folder, and the rank whose file is open. */
    const char *folder;
    int64_t rank;
};

static void move_text(struct json_writer *json)
{
    if (json->text.size)
        json_chunk_add_text(&json->chunk, json->text.data, json->text.size);
    json->text.size = 0;
}

static void flush(struct json_writer *json)
{
    struct canvas *canvas = json->writer.canvas;

    move_text(json);
    canvas_check_memory(canvas, !json->text.failed);
    if (canvas->rc == 0)
        canvas->rc = gzip_file_format(json->output, json_chunk_format, canvas->trace,
                                      &json->chunk.entries, canvas->err);
    json->chunk.entries.size = json->chunk.text_bytes = 0;
}

static void flush_if_full(struct json_writer *json)
{
    if (json->chunk.text_bytes + json->text.size >= CHUNK_BYTES)
        flush(json);
}

/* Returns the chunk to add a slice or an arrow to. Those always begin with a comma, which is safe
 * because their row's name comes before them. */
static struct json_chunk *current_chunk(struct json_writer *json)
{
    flush_if_full(json);
    move_text(json);
    return &json->chunk;
}

static struct buffer *start_entry(struct json_writer *json, const char *opening)
{
    flush_if_full(json);
    buffer_add_string(&json->text, json->has_entries ? ",\n" : "\n");
    buffer_add_string(&json->text, opening);
    json->has_entries = true;
    return &json->text;
}

/* Appends the name and the sort index of a process, with tid 0, or of a thread. */
static void add_naming(struct buffer *out, const char *what, int64_t pid, int64_t tid,
                       const char *name)
{
    buffer_printf(
        out,
        "{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%lld,\"tid\":%lld,\"args\":{\"name\":", what,
        (long long)pid, (long long)tid);
    text_add_json(out, name);
    buffer_printf(out,
                  "}},\n{\"ph\":\"M\",\"name\":\"%s_sort_index\",\"pid\":%lld,\"tid\":%lld,"
                  "\"args\":{\"sort_index\":%lld}}",
                  what, (long long)pid, (long long)tid, (long long)(tid ? tid : pid));
}

static void add_process(struct writer *writer, int64_t pid, const char *name)
{
    add_naming(start_entry((struct json_writer *)writer, ""), "process", pid, 0, name);
}

static void add_row(struct writer *writer, const struct lane_row *row, const char *name)
{
    add_naming(start_entry((struct json_writer *)writer, ""), "thread", row_pid(row), row->tid,
               name);
}

static void add_slice(struct writer *writer, const struct lane_row *row, const struct event *event)
{
    struct json_writer *json = (struct json_writer *)writer;

    /* HolisticTraceAnalysis takes any event with a "stream" for a kernel, except PyTorch's
     * synchronizations. So per-rank files rename that key in other events. */
    json_chunk_add_slice(current_chunk(json), writer->canvas->trace, row, event,
                         json->folder && !event_is_on_gpu(event) &&
                             event->category != CATEGORY_CUDA_SYNC);
}

static void add_arrow(struct writer *writer, const struct lane_row *row,
                      const struct arrow_end *end)
{
    struct json_writer *json = (struct json_writer *)writer;

    if (!json->folder || end->kind != ARROW_TRANSFER)
        json_chunk_add_arrow(current_chunk(json), row, end);
}

/* Only another tool's counter gets a category. That is how the reader tells it from those that it
 * will compute again. */
static void add_counter(struct writer *writer, const struct counter_value *value)
{
    const struct trace *trace = writer->canvas->trace;
    struct buffer *out = start_entry((struct json_writer *)writer, "{\"ph\":\"C\"");

    if (value->kept) {
        buffer_add_string(out, ",\"cat\":");
        text_add_json(out, trace_category_name(trace, value->kept->category));
    }
    buffer_add_string(out, ",\"name\":");
    text_add_json(out, value->name);
    buffer_printf(out, ",\"pid\":%lld,\"tid\":0,\"ts\":", (long long)value->pid);
    if (buffer_reserve(out, PUT_MAX_NUMBER_BYTES))
        put_end(out, put_microseconds(put_start(out), value->time_ns));
    if (value->kept) {
        size_t size_bytes;
        const char *values = args_find_kept(trace, &value->kept->fields, &size_bytes);

        args_add(out, trace, &value->kept->fields, values, size_bytes, NULL, NULL);
        buffer_add_char(out, '}');
        return;
    }
    buffer_printf(out, ",\"args\":{\"%s\":", value->unit);
    if (value->decimals)
        buffer_printf(out, "%.*f", value->decimals, value->value);
    else
        args_add_real(out, value->value);
    buffer_add_string(out, "}}");
}

/* Appends the top-level keys, up to the opening of traceEvents. The opening brace must be there
 * already. */
static void add_heading(struct json_writer *json)
{
    const struct canvas *canvas = json->writer.canvas;

    buffer_printf(&json->text,
                  "\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%lld,\n\"clustertrace\":%s,\n"
                  "\"traceEvents\":[",
                  (long long)canvas->trace->base_unix_ns, canvas->header);
    json->has_entries = false;
}

static void free_writer(struct json_writer *json)
{
    buffer_free(&json->text);
    buffer_free(&json->chunk.entries);
    free(json);
}

static void close_whole(struct writer *writer)
{
    struct json_writer *json = (struct json_writer *)writer;
    const struct trace *trace = writer->canvas->trace;
    size_t sources = writer->canvas->pass->limit ? 0 : trace->sources.count;

    buffer_add_string(&json->text, "\n]");
    for (size_t i = 0; i < sources && writer->canvas->rc == 0; i++) {
        size_t size;
        const char *text = spill_buffer_get_sized(trace->texts, trace->sources.items[i], &size);

        buffer_add_string(&json->text, i ? ",\n" : ",\n\"sources\":[\n");
        buffer_add(&json->text, text, size);
        buffer_add_string(&json->text, i + 1 < sources ? "" : "]");
        flush_if_full(json);
    }
    buffer_add_string(&json->text, "}\n");
    flush(json);
    free_writer(json);
}

static void end_chunk(struct writer *writer)
{
    struct json_writer *json = (struct json_writer *)writer;

    if (json->chunk.entries.size || json->text.size)
        flush(json);
}

static void close_part(struct writer *writer)
{
    end_chunk(writer);
    free_writer((struct json_writer *)writer);
}

struct writer *json_writer_create(struct canvas *canvas, struct gzip_file *output, bool is_part)
{
    struct json_writer *json = calloc(1, sizeof(*json));

    if (!json)
        return NULL;
    json->writer =
        (struct writer){canvas,    add_process, add_row,   add_slice,
                        add_arrow, add_counter, end_chunk, is_part ? close_part : close_whole};
    json->output = output;
    json->has_entries = true;
    if (!is_part) {
        buffer_add_char(&json->text, '{');
        add_heading(json);
    }
    return &json->writer;
}

static void leave_rank(struct json_writer *json)
{
    struct canvas *canvas = json->writer.canvas;

    if (!json->output)
        return;
    buffer_add_string(&json->text, "\n]}\n");
    flush(json);
    canvas->rc = gzip_file_close(json->output, canvas->rc, canvas->err);
    json->output = NULL;
}

static void enter_rank(struct json_writer *json, int64_t rank)
{
    struct canvas *canvas = json->writer.canvas;
    struct path path = file_names_rank_file(json->folder, rank);
    struct gzip_options options = {path.text, .compressed = text_ends_with(path.text, ".gz")};
    struct buffer name = {0};

    if (json->output && rank == json->rank)
        return;
    leave_rank(json);
    if (canvas->rc == 0)
        canvas->rc = gzip_file_open(options, &json->output, canvas->err);
    json->rank = rank;
    /* HolisticTraceAnalysis searches the text for the first "rank": that is followed by a space. */
    buffer_printf(&json->text,
                  "{\"" TIMELINE_RANK_KEY "\":%lld,\"distributedInfo\":{\"rank\": %lld,"
                  "\"world_size\":%zu},\n",
                  (long long)rank, (long long)rank, canvas->trace->ranks.count);
    add_heading(json);
    writer_add_rank_name(&name, canvas->trace, (size_t)rank);
    add_process(&json->writer, TIMELINE_FIRST_PID + rank, buffer_string(&name));
    buffer_free(&name);
}

static void add_row_of_rank(struct writer *writer, const struct lane_row *row, const char *name)
{
    enter_rank((struct json_writer *)writer, row->rank);
    add_row(writer, row, name);
}

/* A counter never opens a file: HolisticTraceAnalysis cannot load a rank that has no slices. */
static void add_counter_of_rank(struct writer *writer, const struct counter_value *value)
{
    const struct json_writer *json = (struct json_writer *)writer;

    if (json->output && value->pid == TIMELINE_FIRST_PID + json->rank)
        add_counter(writer, value);
}

static void close_ranks(struct writer *writer)
{
    leave_rank((struct json_writer *)writer);
    free_writer((struct json_writer *)writer);
}

struct writer *json_writer_create_for_ranks(struct canvas *canvas, const char *folder)
{
    struct json_writer *json = calloc(1, sizeof(*json));

    if (!json)
        return NULL;
    json->writer = (struct writer){canvas,    NULL,       add_row_of_rank,
                                   add_slice, add_arrow,  add_counter_of_rank,
                                   NULL,      close_ranks};
    json->folder = folder;
    return &json->writer;
}
