/* Chrome trace JSON, as docs/timeline.md describes it: in one file, or in one for each rank. */
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/write/args.h"
#include "merge/write/output.h"
#include "merge/write/writer.h"
#include "store/naming.h"

#define FLUSH_BYTES (256 << 10)

struct json_writer {
    struct writer writer;
    struct output *output;
    struct buffer text;
    bool has_entries;

    /* If each rank gets a file: where, and whose is open. */
    const char *folder;
    int64_t rank;

    /* `"pid":P,"tid":T,"ts":` of the last row used, which the next slice nearly always shares. */
    struct buffer place;
    int64_t place_tid;
};

static void flush(struct json_writer *json)
{
    struct canvas *canvas = json->writer.canvas;

    canvas_check_memory(canvas, !json->place.failed);
    if (canvas->rc == 0)
        canvas->rc = output_write(json->output, &json->text, canvas->err);
    json->text.size = 0;
}

static struct buffer *start_entry(struct json_writer *json, const char *opening)
{
    if (json->text.size >= FLUSH_BYTES)
        flush(json);
    buffer_add_string(&json->text, json->has_entries ? ",\n" : "\n");
    buffer_add_string(&json->text, opening);
    json->has_entries = true;
    return &json->text;
}

static void add_labels(struct buffer *out, const char *category, const char *name)
{
    if (category) {
        buffer_add_string(out, ",\"cat\":");
        text_add_json(out, category);
    }
    buffer_add_string(out, ",\"name\":");
    text_add_json(out, name);
}

static void add_microseconds(struct buffer *out, int64_t ns)
{
    int rest = (int)(ns % 1000);
    const char decimals[] = {'.', (char)('0' + rest / 100), (char)('0' + rest / 10 % 10),
                             (char)('0' + rest % 10)};

    buffer_add_int(out, ns / 1000);
    buffer_add(out, decimals, sizeof(decimals));
}

static void add_place(struct json_writer *json, const struct row *row, int64_t time_ns)
{
    if (row->tid != json->place_tid) {
        json->place_tid = row->tid;
        json->place.size = 0;
        buffer_add_string(&json->place, ",\"pid\":");
        buffer_add_int(&json->place, row_pid(row));
        buffer_add_string(&json->place, ",\"tid\":");
        buffer_add_int(&json->place, row->tid);
        buffer_add_string(&json->place, ",\"ts\":");
    }
    buffer_add(&json->text, json->place.data, json->place.size);
    add_microseconds(&json->text, time_ns);
}

/* Names a process, with tid 0, or a thread, and gives it its place in the order. */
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

static void add_row(struct writer *writer, const struct row *row, const char *name)
{
    add_naming(start_entry((struct json_writer *)writer, ""), "thread", row_pid(row), row->tid,
               name);
}

static void add_slice(struct writer *writer, const struct row *row, const struct event *event)
{
    struct json_writer *json = (struct json_writer *)writer;
    const struct trace *trace = writer->canvas->trace;
    struct buffer *out = start_entry(json, event->shape == SHAPE_MARK ? "{\"ph\":\"i\",\"s\":\"t\""
                                                                      : "{\"ph\":\"X\"");

    add_labels(out, trace_category_name(trace, event->category), trace_name(trace, event->name));
    add_place(json, row, event->start_ns);
    if (event->shape != SHAPE_MARK) {
        buffer_add_string(out, ",\"dur\":");
        add_microseconds(out, event->end_ns - event->start_ns);
    }
    /* HolisticTraceAnalysis takes whatever has a stream for a kernel, but knows PyTorch's waits. */
    args_add(out, trace, &event->fields,
             json->folder && !event_is_on_gpu(event) && event->category != CATEGORY_CUDA_SYNC
                 ? TIMELINE_RANK_STREAM_KEY
                 : NULL);
    buffer_add_char(out, '}');
}

static void add_arrow(struct writer *writer, const struct row *row, const struct arrow_end *end)
{
    struct json_writer *json = (struct json_writer *)writer;

    if (json->folder && end->kind == ARROW_TRANSFER)
        return;
    struct buffer *out =
        start_entry(json, end->starts ? "{\"ph\":\"s\"" : "{\"ph\":\"f\",\"bp\":\"e\"");

    add_labels(out, end->category, end->name);
    buffer_add_string(out, ",\"id\":");
    buffer_add_int(out, (int64_t)end->id);
    add_place(json, row, end->time_ns);
    buffer_add_char(out, '}');
}

/* Its category tells a counter that was kept from those that follow from the slices. */
static void add_counter(struct writer *writer, const struct counter_value *value)
{
    const struct trace *trace = writer->canvas->trace;
    struct buffer *out = start_entry((struct json_writer *)writer, "{\"ph\":\"C\"");

    add_labels(out, value->kept ? trace_category_name(trace, value->kept->category) : NULL,
               value->name);
    buffer_printf(out, ",\"pid\":%lld,\"tid\":0,\"ts\":", (long long)value->pid);
    add_microseconds(out, value->time_ns);
    if (value->kept) {
        args_add(out, trace, &value->kept->fields, NULL);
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

/* After the opening brace. */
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
    buffer_free(&json->place);
    free(json);
}

static void close_whole(struct writer *writer)
{
    struct json_writer *json = (struct json_writer *)writer;
    const struct trace *trace = writer->canvas->trace;
    size_t sources = writer->canvas->pass->reducer ? 0 : trace->sources.count;

    buffer_add_string(&json->text, "\n]");
    for (size_t i = 0; i < sources && writer->canvas->rc == 0; i++) {
        size_t size;
        const char *text = scratch_get_sized(trace->texts, trace->sources.items[i], &size);

        buffer_add_string(&json->text, i ? ",\n" : ",\n\"sources\":[\n");
        buffer_add(&json->text, text, size);
        buffer_add_string(&json->text, i + 1 < sources ? "" : "]");
        flush(json);
    }
    buffer_add_string(&json->text, "}\n");
    flush(json);
    free_writer(json);
}

struct writer *json_writer_create(struct canvas *canvas, struct output *output)
{
    struct json_writer *json = calloc(1, sizeof(*json));

    if (!json)
        return NULL;
    json->writer = (struct writer){canvas,    add_process, add_row,    add_slice,
                                   add_arrow, add_counter, close_whole};
    json->output = output;
    buffer_add_char(&json->text, '{');
    add_heading(json);
    return &json->writer;
}

static void leave_rank(struct json_writer *json)
{
    struct canvas *canvas = json->writer.canvas;

    if (!json->output)
        return;
    buffer_add_string(&json->text, "\n]}\n");
    flush(json);
    canvas->rc = output_close(json->output, canvas->rc, canvas->err);
    json->output = NULL;
}

static void enter_rank(struct json_writer *json, int64_t rank)
{
    struct canvas *canvas = json->writer.canvas;
    struct buffer name = {0};

    if (json->output && rank == json->rank)
        return;
    leave_rank(json);
    if (canvas->rc == 0)
        canvas->rc =
            output_open(naming_rank_file(json->folder, rank).text, &json->output, canvas->err);
    json->rank = rank;
    /* HolisticTraceAnalysis searches the text for the first "rank" that a space follows. */
    buffer_printf(&json->text,
                  "{\"" TIMELINE_RANK_KEY "\":%lld,\"distributedInfo\":{\"rank\": %lld,"
                  "\"world_size\":%zu},\n",
                  (long long)rank, (long long)rank, canvas->trace->ranks.count);
    add_heading(json);
    writer_add_rank_name(&name, canvas->trace, (size_t)rank);
    add_process(&json->writer, TIMELINE_FIRST_PID + rank, buffer_string(&name));
    buffer_free(&name);
}

static void add_row_of_rank(struct writer *writer, const struct row *row, const char *name)
{
    enter_rank((struct json_writer *)writer, row->rank);
    add_row(writer, row, name);
}

/* A rank without slices gets no file, since HolisticTraceAnalysis cannot load that. */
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
    json->writer = (struct writer){
        canvas, NULL, add_row_of_rank, add_slice, add_arrow, add_counter_of_rank, close_ranks};
    json->folder = folder;
    return &json->writer;
}
