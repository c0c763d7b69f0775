#include "agent/drain/keep_last.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/process/descriptor.h"
#include "base/text.h"
#include "store/trim/drop_detail.h"

#define SUFFIX ".held"

/* GPU events can arrive this long after the last communication. */
#define AFTER_COMMUNICATION_NS NS_PER_S

static struct path path_of(const struct keep_last *recent, uint64_t number)
{
    return path_format("%s/%llu" SUFFIX, recent->directory, (unsigned long long)number);
}

void keep_last_free(struct keep_last *recent)
{
    for (size_t i = 0; i < recent->held.count; i++)
        free(recent->held.items[i].gaps.items);
    free(recent->held.items);
    free(recent->dropped.gaps.items);
    columns_writer_destroy(recent->summary);
    range_summary_free(&recent->ranges);
    free(recent->processes.items);
    free(recent->listed.items);
    buffer_free(&recent->events);
    buffer_free(&recent->packed);
}

static int read_held(const char *path, struct buffer *bytes, Ct__Batch **message, struct error *err)
{
    int rc = descriptor_read_and_close(open(path, O_RDONLY | O_CLOEXEC), MESSAGE_MAX_BYTES, bytes);

    if (rc < 0)
        return error_set(err, rc, "cannot read %s: %s", path, strerror(-rc));
    return batch_unpack(bytes, message, err);
}

/* The memory that the packed batch takes as a file. */
static int64_t file_bytes(const struct keep_last *recent)
{
    int64_t page_bytes = getpagesize();
    return ((int64_t)recent->packed.size + page_bytes - 1) / page_bytes * page_bytes;
}

/* Lists the packed batch as held, whether or not its file can be written. */
static bool remember(struct keep_last *recent, const Ct__Batch *message)
{
    struct held_batch held = {message->number, message->raw_ns, 0, file_bytes(recent), {0}};
    bool done = true;

    for (size_t i = 0; i < message->n_processes && done; i++) {
        const Ct__Process *process = message->processes[i];
        Ct__Gap gap = CT__GAP__INIT;

        if (!process->rows)
            continue;
        held.first_ns = MIN(held.first_ns, process->first_ns);
        held.last_ns = MAX(held.last_ns, process->last_ns);
        gap.process = process->id;
        gap.cause = CT__GAP_CAUSE__GAP_NOT_KEPT;
        drop_detail_widen_gap(&gap, process->first_ns, process->last_ns, process->rows);
        done = ARRAY_PUSH(held.gaps, gap);
    }
    if (!done || !ARRAY_PUSH(recent->held, held)) {
        free(held.gaps.items);
        return false;
    }
    recent->bytes += held.bytes;
    return true;
}

static int compare_held(const void *a, const void *b)
{
    return COMPARE(((const struct held_batch *)a)->number, ((const struct held_batch *)b)->number);
}

void keep_last_resume(struct keep_last *recent, uint64_t spooled, bool remove)
{
    DIR *listing = opendir(recent->directory);

    for (const char *name; (name = directory_next(listing));) {
        int64_t number = text_take_number(&name);
        Ct__Batch *message = NULL;
        struct error ignored;

        /* Skip later batches, whose events are still in the rings. */
        if (number > 0 && (uint64_t)number <= spooled && !strcmp(name, SUFFIX) &&
            read_held(path_of(recent, (uint64_t)number).text, &recent->packed, &message,
                      &ignored) == 0)
            remember(recent, message);
        message_free(message);
    }
    ARRAY_SORT(recent->held, compare_held);
    if (remove)
        unlink(path_of(recent, spooled + 1).text);
}

struct detail_filter {
    struct keep_last *recent;
    struct batch_builder *batch;
};

static int filter_row(void *context, uint32_t process, uint64_t id, struct event *event,
                      struct error *err)
{
    struct detail_filter *s = context;
    const struct string_table *names = columns_writer_names(s->batch->columns);
    const char *name = string_table_get(names, event->name);

    if (!range_summary_add(&s->recent->ranges, s->batch->processes.items, process, event, name))
        return error_no_memory(err);
    if (!event_is_detail(event, name))
        return columns_writer_copy(s->recent->summary, process, id, event, names)
                   ? 1
                   : error_no_memory(err);
    s->batch->processes.items[process]->rows--;
    batch_count_row(&s->recent->processes.items[process], event->start_ns, event->end_ns);
    return 0;
}

static bool list_processes(struct keep_last *recent, const struct batch_builder *batch)
{
    recent->processes.count = recent->listed.count = 0;
    if (!ARRAY_RESERVE(recent->processes, batch->processes.count) ||
        !ARRAY_RESERVE(recent->listed, batch->processes.count))
        return false;
    for (size_t i = 0; i < batch->processes.count; i++) {
        Ct__Process *process = &recent->processes.items[recent->processes.count++];

        ct__process__init(process);
        process->id = batch->processes.items[i]->id;
        process->rank = -1;
        recent->listed.items[recent->listed.count++] = process;
    }
    return true;
}

static void expire(struct keep_last *recent, size_t at)
{
    recent->expired_ns = MAX(recent->expired_ns, recent->held.items[at].last_ns);
    keep_last_forget(recent, at, true);
}

/* Drops a held batch early, and records the loss. `cap` is the memory limit that forced this, or
 * -1. */
static void drop(struct keep_last *recent, size_t at, int64_t keep_ns, int64_t cap)
{
    const struct held_batch *held = &recent->held.items[at];

    for (size_t i = 0; i < held->gaps.count; i++)
        dropped_detail_add(&recent->dropped, &held->gaps.items[i], keep_ns);
    recent->dropped.cap_bytes = cap;
    expire(recent, at);
}

void keep_last_check_files(struct keep_last *recent, int64_t keep_ns)
{
    for (size_t at = 0; at < recent->held.count;) {
        if (file_exists(path_of(recent, recent->held.items[at].number).text))
            at++;
        else
            drop(recent, at, keep_ns, -1);
    }
}

/* The memory that held detail may use. The rings have priority: detail takes at most half of the
 * budget, and leaves a quarter of it free for them to grow. */
static int64_t cap_bytes(const struct keep_last *recent, struct shm_budget budget)
{
    int64_t others_bytes = budget.used_bytes - recent->bytes;
    int64_t cap = MIN(budget.limit_bytes / 2, budget.limit_bytes / 4 * 3 - others_bytes);

    return CLAMP(cap, 0, KEEP_LAST_MAX_BYTES);
}

static bool led_to_hang(const struct keep_last_limits *limits, int64_t first_ns, int64_t last_ns)
{
    int64_t from_ns, until_ns;

    keep_last_span_before(limits->communicated_ns, limits->keep_ns, &from_ns, &until_ns);
    return limits->communicated_ns && last_ns >= from_ns && first_ns <= until_ns;
}

static bool is_old(const void *context, int64_t first_ns, int64_t last_ns)
{
    const struct keep_last_limits *limits = context;

    return last_ns < limits->now_ns - limits->keep_ns && !led_to_hang(limits, first_ns, last_ns);
}

/* Expires old batches, and then drops the oldest until `bytes` more fit within `cap`. */
static void make_room(struct keep_last *recent, const struct keep_last_limits *limits, int64_t cap,
                      int64_t bytes)
{
    /* Batches from just before a possible hang are dropped last. */
    for (size_t at = 0; at < recent->held.count;) {
        const struct held_batch *held = &recent->held.items[at];

        if (is_old(limits, held->first_ns, held->last_ns))
            expire(recent, at);
        else if (recent->bytes + bytes > cap && !led_to_hang(limits, held->first_ns, held->last_ns))
            drop(recent, at, limits->keep_ns, cap);
        else
            at++;
    }
    while (recent->bytes + bytes > cap && recent->held.count)
        drop(recent, 0, limits->keep_ns, cap);
    dropped_detail_forget(&recent->dropped, is_old, limits);
}

static bool write_file(const char *path, const struct buffer *bytes)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool is_written = fd >= 0 && file_write_all(fd, bytes->data, bytes->size) == 0;

    descriptor_close(&fd);
    return is_written;
}

static int write_held(struct keep_last *recent, const struct batch_builder *batch,
                      const struct keep_last_limits *limits, int64_t cap, struct error *err)
{
    struct batch_source source = batch->source;
    Ct__Batch message = batch_next(&source, CT__ORIGIN__ORIGIN_AGENT);
    struct path path = path_of(recent, message.number);

    message.is_recalled = true;
    message.events = (ProtobufCBinaryData){recent->events.size, (uint8_t *)recent->events.data};
    BATCH_BORROW(message, processes, recent->listed);
    if (!message_pack(&message, &recent->packed))
        return error_no_memory(err);
    bool fits = file_bytes(recent) <= cap;

    if (fits)
        make_room(recent, limits, cap, file_bytes(recent));
    if (!remember(recent, &message))
        return error_no_memory(err);
    if (!fits || !write_file(path.text, &recent->packed))
        drop(recent, recent->held.count - 1, limits->keep_ns, fits && errno == ENOENT ? -1 : cap);
    return 0;
}

int keep_last_hold(struct keep_last *recent, struct batch_builder *batch,
                   const struct keep_last_limits *limits, struct error *err)
{
    int64_t cap = cap_bytes(recent, limits->budget);

    make_room(recent, limits, cap, 0);
    if (!recent->summary)
        recent->summary = columns_writer_create();
    if (!recent->summary || batch->failed || !list_processes(recent, batch))
        return error_no_memory(err);
    struct columns_writer *detail = batch->columns;
    int sifted =
        columns_writer_filter(detail, filter_row, &(struct detail_filter){recent, batch}, err);

    if (!range_summary_write(&recent->ranges, batch->processes.items, true,
                             columns_writer_names(detail), recent->summary))
        sifted = error_no_memory(err);
    int rc = columns_writer_encode(detail, &recent->events, err);

    batch->columns = recent->summary;
    recent->summary = detail;
    batch->holds_back = true;
    if (sifted < 0)
        return sifted;
    if (rc < 0 || !recent->events.size)
        return rc;
    return write_held(recent, batch, limits, cap, err);
}

void keep_last_forget(struct keep_last *recent, size_t at, bool remove)
{
    struct held_batch *held = &recent->held.items[at];

    if (remove)
        unlink(path_of(recent, held->number).text);
    recent->bytes -= held->bytes;
    free(held->gaps.items);
    memmove(held, held + 1, (--recent->held.count - at) * sizeof(*held));
}

void keep_last_span_before(int64_t communicated_ns, int64_t keep_ns, int64_t *from_ns,
                           int64_t *until_ns)
{
    *from_ns = MAX(communicated_ns - keep_ns, 0);
    *until_ns = communicated_ns + AFTER_COMMUNICATION_NS;
}

int keep_last_load(const struct keep_last *recent, size_t at, struct batch_source *source,
                   struct buffer *out, struct error *err)
{
    Ct__Batch *message = NULL;
    int rc = read_held(path_of(recent, recent->held.items[at].number).text, out, &message, err);

    if (rc < 0)
        return rc;
    message->number = source->batches + 1;
    rc = message_pack(message, out) ? 0 : error_no_memory(err);
    source->batches += rc == 0;
    message_free(message);
    return rc;
}
