#include "agent/recent.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define SUFFIX ".held"

/* GPU events come this late. */
#define AFTER_COMMUNICATION_NS NS_PER_S

static struct path path_of(const struct recent *recent, uint64_t number)
{
    return path_format("%s/%llu" SUFFIX, recent->directory, (unsigned long long)number);
}

void recent_free(struct recent *recent)
{
    free(recent->held.items);
    columns_writer_destroy(recent->summary);
    free(recent->processes.items);
    free(recent->listed.items);
    buffer_free(&recent->events);
    buffer_free(&recent->packed);
}

static int read_held(const char *path, struct buffer *bytes, Ct__Batch **batch, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    ssize_t size = -1;

    bytes->size = 0;
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_size <= MESSAGE_MAX_BYTES &&
        buffer_reserve(bytes, (size_t)status.st_size))
        size = file_read_at(fd, bytes->data, (size_t)status.st_size, 0);
    int rc = size < 0 ? error_system(err, "cannot read %s", path) : 0;

    if (fd >= 0)
        close(fd);
    bytes->size = (size_t)MAX(size, 0);
    return rc < 0 ? rc : batch_unpack(bytes, batch, err);
}

/* The memory that the packed batch takes as a file. */
static int64_t file_bytes(const struct recent *recent)
{
    int64_t page_bytes = getpagesize();
    return ((int64_t)recent->packed.size + page_bytes - 1) / page_bytes * page_bytes;
}

static bool remember(struct recent *recent, const Ct__Batch *batch)
{
    struct held_batch held = {batch->number, batch->raw_ns, 0, file_bytes(recent)};

    for (size_t i = 0; i < batch->n_processes; i++) {
        if (batch->processes[i]->rows)
            held.first_ns = MIN(held.first_ns, batch->processes[i]->first_ns);
        held.last_ns = MAX(held.last_ns, batch->processes[i]->last_ns);
    }
    recent->bytes += held.bytes;
    return ARRAY_PUSH(recent->held, held);
}

static int compare_held(const void *a, const void *b)
{
    return COMPARE(((const struct held_batch *)a)->number, ((const struct held_batch *)b)->number);
}

void recent_resume(struct recent *recent, uint64_t spooled)
{
    DIR *listing = opendir(recent->directory);

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        int64_t number = text_take_number(&name);
        Ct__Batch *batch = NULL;
        struct error ignored;

        /* The events of a later one are still in the rings. */
        if (number > 0 && (uint64_t)number <= spooled && !strcmp(name, SUFFIX) &&
            read_held(path_of(recent, (uint64_t)number).text, &recent->packed, &batch, &ignored) ==
                0)
            remember(recent, batch);
        message_free(batch);
    }
    if (listing)
        closedir(listing);
    ARRAY_SORT(recent->held, compare_held);
}

void recent_disown(const struct recent *recent, uint64_t number)
{
    unlink(path_of(recent, number).text);
}

struct sifting {
    struct recent *recent;
    struct draft_batch *draft;
};

static int sift_row(void *context, uint32_t process, uint64_t id, struct event *event,
                    struct error *err)
{
    struct sifting *s = context;
    const struct names *names = columns_writer_names(s->draft->columns);

    if (!event_is_detail(event, names_get(names, event->name)))
        return columns_writer_copy(s->recent->summary, process, id, event, names)
                   ? 1
                   : error_no_memory(err);
    s->draft->processes.items[process]->rows--;
    batch_count_row(&s->recent->processes.items[process], event->start_ns, event->end_ns);
    return 0;
}

static bool list_processes(struct recent *recent, const struct draft_batch *draft)
{
    recent->processes.count = recent->listed.count = 0;
    if (!ARRAY_RESERVE(recent->processes, draft->processes.count) ||
        !ARRAY_RESERVE(recent->listed, draft->processes.count))
        return false;
    for (size_t i = 0; i < draft->processes.count; i++) {
        Ct__Process *process = &recent->processes.items[recent->processes.count++];

        ct__process__init(process);
        process->id = draft->processes.items[i]->id;
        process->rank = -1;
        recent->listed.items[recent->listed.count++] = process;
    }
    return true;
}

static void expire(struct recent *recent, size_t at)
{
    recent->expired_ns = MAX(recent->expired_ns, recent->held.items[at].last_ns);
    recent_forget(recent, at, true);
}

/* The rings come first: detail takes at most half of the budget, and leaves them a quarter of it to
 * grow into. */
static int64_t cap_bytes(const struct recent *recent, struct shm_budget budget)
{
    int64_t others_bytes = budget.used_bytes - recent->bytes;
    int64_t cap = MIN(budget.limit_bytes / 2, budget.limit_bytes / 4 * 3 - others_bytes);

    return MIN(cap, RECENT_MAX_BYTES);
}

/* Removes what is too old, and then the oldest until `cap` is kept. */
static void expire_old(struct recent *recent, const struct recent_limits *limits, int64_t cap)
{
    int64_t now_ns = clock_now_ns(), keep_ns = limits->keep_ns, from_ns, until_ns;

    recent_span_before(limits->communicated_ns, keep_ns, &from_ns, &until_ns);
    /* In a hang, the cap must not push out what led to it. */
    for (size_t at = 0; at < recent->held.count;) {
        const struct held_batch *held = &recent->held.items[at];
        bool led_to_hang = held->last_ns >= from_ns && held->first_ns <= until_ns;

        if (!led_to_hang && (held->last_ns < now_ns - keep_ns || recent->bytes > cap))
            expire(recent, at);
        else
            at++;
    }
    while (recent->bytes > cap && recent->held.count)
        expire(recent, 0);
}

static int write_held(struct recent *recent, const struct draft_batch *draft,
                      const struct recent_limits *limits, int64_t cap, struct error *err)
{
    struct batch_source source = draft->source;
    Ct__Batch batch = batch_next(&source, CT__ORIGIN__ORIGIN_AGENT);
    struct path path = path_of(recent, batch.number);

    batch.is_recalled = true;
    batch.events = (ProtobufCBinaryData){recent->events.size, (uint8_t *)recent->events.data};
    BATCH_LEND(batch, processes, recent->listed);
    if (!message_pack(&batch, &recent->packed))
        return error_no_memory(err);
    if (file_bytes(recent) > cap) {
        recent->expired_ns = clock_now_ns();
        return 0;
    }
    expire_old(recent, limits, cap - file_bytes(recent));
    int fd = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int rc = fd < 0 || file_write_all(fd, recent->packed.data, recent->packed.size) < 0
                 ? error_system(err, "cannot write in %s", recent->directory)
                 : 0;

    if (fd >= 0)
        close(fd);
    if (rc == 0 && !remember(recent, &batch))
        rc = error_no_memory(err);
    if (rc < 0)
        unlink(path.text);
    return rc;
}

int recent_hold(struct recent *recent, struct draft_batch *draft,
                const struct recent_limits *limits, struct error *err)
{
    int64_t cap = cap_bytes(recent, limits->budget);

    expire_old(recent, limits, cap);
    if (!recent->summary)
        recent->summary = columns_writer_create();
    if (!recent->summary || draft->failed || !list_processes(recent, draft))
        return error_no_memory(err);
    struct columns_writer *detail = draft->columns;
    int sifted = columns_writer_sift(detail, sift_row, &(struct sifting){recent, draft}, err);
    int rc = columns_writer_encode(detail, &recent->events, err);

    draft->columns = recent->summary;
    recent->summary = detail;
    draft->holds_back = true;
    if (sifted < 0)
        return sifted;
    if (rc < 0 || !recent->events.size)
        return rc;
    return write_held(recent, draft, limits, cap, err);
}

void recent_forget(struct recent *recent, size_t at, bool remove)
{
    struct held_batch *held = &recent->held.items[at];

    if (remove)
        unlink(path_of(recent, held->number).text);
    recent->bytes -= held->bytes;
    memmove(held, held + 1, (--recent->held.count - at) * sizeof(*held));
}

void recent_span_before(int64_t communicated_ns, int64_t keep_ns, int64_t *from_ns,
                        int64_t *until_ns)
{
    *from_ns = MAX(communicated_ns - keep_ns, 0);
    *until_ns = communicated_ns + AFTER_COMMUNICATION_NS;
}

int recent_load(const struct recent *recent, size_t at, struct batch_source *source,
                struct buffer *out, struct error *err)
{
    Ct__Batch *batch = NULL;
    int rc = read_held(path_of(recent, recent->held.items[at].number).text, out, &batch, err);

    if (rc < 0)
        return rc;
    batch->number = source->batches + 1;
    rc = message_pack(batch, out) ? 0 : error_no_memory(err);
    source->batches += rc == 0;
    message_free(batch);
    return rc;
}
