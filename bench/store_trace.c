/* store_trace TRACE DIRECTORY: stores the events of one rank's trace as its node agent would have,
 * several times in a row, and prints how many there are and the size of each batch. */
#include <stdio.h>
#include <stdlib.h>

#include "agent/drain/batch_builder.h"
#include "base/log.h"
#include "merge/input/input.h"

#define COPIES 3

/* As in agent/node/node_agent.c. */
#define FLUSH_EVERY_NS (240 * NS_PER_MS)

/* So that these numbers take the room that they do on a node. */
#define UPTIME_NS (INT64_C(86400) * NS_PER_S)
#define FIRST_THREAD 1000000

#define SHAPES_KEY "\"Input Dims\":"

struct replay {
    struct trace trace;
    ARRAY(struct event) events;
    int64_t span_ns, launches;
    struct batch_builder draft;
    Ct__Process process;
    struct segment_writer *store;
    struct buffer batch;
};

/* Of the further arguments, the probe records only the shapes. The rest are another tool's ids. */
static void keep_shapes(struct trace *trace, struct fields *fields)
{
    size_t size = 0, end = strlen(SHAPES_KEY);
    const char *all = spill_buffer_get_sized(trace->texts, fields->value[FIELD_ARGS], &size);
    const char *member = all ? memmem(all, size, SHAPES_KEY, end) : NULL;

    fields->present &= ~FIELD_BIT(FIELD_ARGS);
    for (int depth = 0; member && member + end < all + size; end++) {
        depth += (member[end] == '[') - (member[end] == ']');
        if (!depth && member[end] == ']') {
            fields_set(fields, FIELD_ARGS, string_table_add(&trace->names, member, end + 1));
            return;
        }
    }
}

static int gather(void *context, struct event *event, struct error *err)
{
    struct replay *replay = context;

    if (event->shape > SHAPE_MARK || event->category >= CATEGORY_COUNT)
        return 0;
    if (fields_has(&event->fields, FIELD_ARGS))
        keep_shapes(&replay->trace, &event->fields);
    /* All that the GPU did comes from one thread of the probe. */
    event->track = FIRST_THREAD + (event_is_on_gpu(event) ? 0 : event->track + 1);
    replay->span_ns = MAX(replay->span_ns, event->end_ns + 1);
    replay->launches = MAX(replay->launches, fields_get(&event->fields, FIELD_CORRELATION, 0));
    return ARRAY_PUSH(replay->events, *event) ? 0 : error_no_memory(err);
}

static int read_events(struct replay *replay, char **path, struct error *err)
{
    struct input_request request = {path, 1, .attempt = UNKNOWN};
    struct sort_budget budget = {160 << 20, path_temporary_directory()};
    struct input *input = NULL;

    replay->trace.texts = spill_buffer_create(&budget, 50);
    int rc = input_open(&request, &budget, &replay->trace, &input, err);

    if (rc == 0)
        rc = input_read(input, &(struct event_sink){gather, replay}, err);
    input_close(input);
    spill_buffer_destroy(replay->trace.texts);
    return rc;
}

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct event *)a)->start_ns, ((const struct event *)b)->start_ns);
}

static int flush(struct replay *replay, struct error *err)
{
    int rc = batch_builder_finish(&replay->draft, CT__ORIGIN__ORIGIN_AGENT, &replay->batch, err);

    printf("%s%zu", replay->draft.finished > 1 ? ", " : "", replay->batch.size);
    batch_builder_list(&replay->draft, &replay->process);
    return rc < 0 ? rc : segment_writer_append(replay->store, &replay->batch, NULL, err);
}

static uint32_t name_in_batch(struct replay *replay, uint64_t name)
{
    return string_table_add_string(columns_writer_names(replay->draft.columns),
                                   trace_name(&replay->trace, name));
}

static void add(struct replay *replay, struct event event, int copy)
{
    event.start_ns += UPTIME_NS + copy * replay->span_ns;
    event.end_ns += UPTIME_NS + copy * replay->span_ns;
    event.name = name_in_batch(replay, event.name);
    if (fields_has(&event.fields, FIELD_CORRELATION))
        event.fields.value[FIELD_CORRELATION] += copy * replay->launches;
    FIELDS_EACH (field, &event.fields)
        if (field_is_stored_as_name(field))
            event.fields.value[field] = name_in_batch(replay, (uint64_t)event.fields.value[field]);
    batch_builder_add_event(&replay->draft, 0, 0, &event);
}

/* A batch also ends before it would hold an event twice, which would compress to nothing. */
static int write_copies(struct replay *replay, struct error *err)
{
    int64_t due_ns = FLUSH_EVERY_NS;
    int rc = 0;

    batch_builder_list(&replay->draft, &replay->process);
    for (size_t i = 0; i < COPIES * replay->events.count && rc == 0; i++) {
        const struct event *event = &replay->events.items[i % replay->events.count];
        int copy = (int)(i / replay->events.count);
        int64_t now_ns = event->start_ns + copy * replay->span_ns;

        if (now_ns >= due_ns || batch_builder_is_full(&replay->draft) ||
            replay->process.rows == replay->events.count) {
            rc = flush(replay, err);
            due_ns = now_ns + FLUSH_EVERY_NS;
        }
        add(replay, *event, copy);
    }
    replay->process.end = CT__END__END_EXIT;
    replay->process.ended_ns = replay->process.last_ns;
    return rc < 0 ? rc : flush(replay, err);
}

int main(int argc, char **argv)
{
    static struct replay replay = {.process = CT__PROCESS__INIT};
    struct error err;

    if (argc != 3) {
        fputs("usage: store_trace TRACE DIRECTORY\n", stderr);
        return EXIT_USAGE;
    }
    replay.process.id = replay.process.pid = FIRST_THREAD;
    replay.process.size = 1;
    if (read_events(&replay, &argv[1], &err) < 0 ||
        batch_builder_init(&replay.draft, "bench", &err) < 0 ||
        segment_writer_open(argv[2], 64 << 20, false, &replay.store, &err) < 0)
        return log_failure(&err);
    ARRAY_SORT(replay.events, compare_starts);
    printf("{\"events\": %zu, \"batches\": [", COPIES * replay.events.count);
    if (write_copies(&replay, &err) < 0)
        return log_failure(&err);
    puts("]}");
    segment_writer_close(replay.store);
    return 0;
}
