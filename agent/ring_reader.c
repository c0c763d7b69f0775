#include "agent/ring_reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/probe/ring.h"
#include "base/file.h"
#include "base/text.h"

#define NAME_CACHE_SLOTS 1024

struct waiting_chunk {
    uint64_t claim;
    uint32_t index;
};

struct ring_reader {
    char *path;
    int fd;
    struct ring_header *header;
    uint32_t chunk_count, names_bytes; /* trusted copies */
    uint32_t *read_bytes;              /* by chunk */
    struct waiting_chunk *waiting;
    ring_note_handler *on_note;
    void *context;

    Ct__Process process;
    char program[sizeof(((struct ring_header *)0)->program)];
    uint64_t listed_after; /* the number of drafts before the one that lists the process */
    uint32_t position;     /* in that list */
    uint64_t malformed;    /* chunks whose rest was given up */
    bool abandoned;

    /* Spares hashing a long kernel name for each of its events. */
    struct {
        uint32_t offset, id;
    } name_cache[NAME_CACHE_SLOTS];
};

static int map_ring(struct ring_reader *reader, struct error *err)
{
    struct ring_header copy;
    struct stat status;

    if (fstat(reader->fd, &status) < 0 ||
        file_read_at(reader->fd, &copy, sizeof(copy), 0) != sizeof(copy) ||
        copy.magic != RING_MAGIC)
        return error_set(err, -EBADMSG, "%s is not a ring", reader->path);
    if (copy.version != RING_VERSION)
        return error_set(err, -ENOTSUP,
                         "%s has ring version %u, not %d; use the probe that came "
                         "with this gpuagent",
                         reader->path, copy.version, RING_VERSION);
    size_t bytes = ring_file_bytes(copy.chunk_count, copy.names_bytes);
    if (bytes > (size_t)MIN(status.st_size, RING_MAX_BYTES) || copy.names_bytes % 8)
        return error_set(err, -EBADMSG, "%s has a damaged header", reader->path);

    void *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, reader->fd, 0);
    if (mapping == MAP_FAILED)
        return error_system(err, "cannot map %s", reader->path);
    reader->header = mapping;
    reader->chunk_count = copy.chunk_count;
    reader->names_bytes = copy.names_bytes;
    text_copy(reader->program, sizeof(reader->program), copy.program);
    reader->process.id = copy.process;
    reader->process.launch = copy.launch;
    reader->process.pid = (uint32_t)copy.pid;
    reader->process.attempt = (uint32_t)copy.attempt;
    reader->process.program = reader->program;
    return 0;
}

int ring_reader_open(const char *path, ring_note_handler *on_note, void *context,
                     struct ring_reader **out, struct error *err)
{
    struct ring_reader *reader = calloc(1, sizeof(*reader));
    int rc;

    if (!reader)
        return error_no_memory(err);
    ct__process__init(&reader->process);
    reader->on_note = on_note;
    reader->context = context;
    reader->listed_after = UINT64_MAX;
    reader->path = strdup(path);
    reader->fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    rc = reader->fd < 0 ? error_system(err, "cannot open %s", path) : map_ring(reader, err);
    if (rc == 0) {
        reader->read_bytes = calloc(reader->chunk_count + 1, sizeof(*reader->read_bytes));
        reader->waiting = calloc(reader->chunk_count + 1, sizeof(*reader->waiting));
        if (!reader->path || !reader->read_bytes || !reader->waiting)
            rc = error_no_memory(err);
    }
    if (rc < 0)
        ring_reader_close(reader);
    else
        *out = reader;
    return rc;
}

void ring_reader_close(struct ring_reader *reader)
{
    if (!reader)
        return;
    if (reader->header)
        munmap(reader->header, ring_file_bytes(reader->chunk_count, reader->names_bytes));
    if (reader->fd >= 0)
        close(reader->fd);
    if (reader->path)
        unlink(reader->path);
    free(reader->path);
    free(reader->read_bytes);
    free(reader->waiting);
    free(reader);
}

static void list_process(struct ring_reader *reader, struct draft_batch *draft)
{
    if (reader->listed_after == draft->finished)
        return;
    reader->listed_after = draft->finished;
    reader->position = draft_batch_list(draft, &reader->process);
    memset(reader->name_cache, 0, sizeof(reader->name_cache));
}

static uint32_t table_name(struct ring_reader *reader, struct names *names, uint64_t offset)
{
    const char *table = (const char *)reader->header + ring_names_offset(reader->chunk_count);

    if (!offset || offset >= reader->names_bytes)
        return 0;
    __typeof__(&reader->name_cache[0]) slot = &reader->name_cache[offset % NAME_CACHE_SLOTS];
    if (slot->offset != offset) {
        slot->offset = (uint32_t)offset;
        slot->id = names_add(names, table + offset,
                             MIN(reader->names_bytes - offset, RING_MAX_TEXT_BYTES));
    }
    return slot->id;
}

static void take_event(struct ring_reader *reader, struct draft_batch *draft,
                       const struct ring_record *record, struct event *event)
{
    static const enum shape shapes[RECORD_KIND_COUNT] = {[RECORD_BEGIN] = SHAPE_OPEN,
                                                         [RECORD_END] = SHAPE_CLOSE,
                                                         [RECORD_SLICE] = SHAPE_SLICE,
                                                         [RECORD_MARK] = SHAPE_MARK};

    event->category = record->category;
    event->shape = shapes[record->kind];
    event->start_ns = CLAMP(record->time_ns, 0, EVENT_MAX_NS);
    event->end_ns = record->kind == RECORD_SLICE
                        ? CLAMP(record->end_ns, event->start_ns, EVENT_MAX_NS)
                        : event->start_ns;
    draft_batch_add_event(draft, reader->position, record->id, event);
}

/* Returns the record's size, or 0 if it is malformed. */
static size_t take_record(struct ring_reader *reader, struct draft_batch *draft, uint32_t thread,
                          const char *bytes, size_t available)
{
    struct names *names = columns_writer_names(draft->columns);
    struct ring_record record;
    struct event event;

    if (available < sizeof(record))
        return 0;
    memcpy(&record, bytes, sizeof(record));
    size_t text_bytes = record.name & RING_NAME_INLINE ? record.name & ~RING_NAME_INLINE : 0;
    size_t value_bytes = record.present ? 8 * (size_t)__builtin_popcountll(record.present) : 0;
    if (record.size_bytes > available || record.size_bytes % 8 ||
        record.kind >= RECORD_KIND_COUNT || record.category >= CATEGORY_COUNT ||
        (record.present & ~FIELDS_KNOWN) ||
        sizeof(record) + value_bytes + text_bytes > record.size_bytes)
        return 0;

    event.fields.present = 0;
    const char *text = (const char *)fields_unpack(&event.fields, record.present,
                                                   (const int64_t *)(bytes + sizeof(record)));
    FIELDS_EACH (field, record.present & FIELDS_OF_NAMES)
        event.fields.value[field] = table_name(reader, names, (uint64_t)event.fields.value[field]);
    event.name =
        text_bytes ? names_add(names, text, text_bytes) : table_name(reader, names, record.name);
    event.track = (uint32_t)fields_get(&event.fields, FIELD_THREAD, thread);
    event.fields.present &= ~FIELD_BIT(FIELD_THREAD);

    if (record.kind == RECORD_THREAD_NAME) {
        draft_batch_name_thread(draft, reader->process.id, event.track,
                                names_get(names, event.name));
    } else if (record.kind == RECORD_NOTE) {
        draft_batch_add_note(draft, reader->process.id, names_get(names, event.name), false);
        reader->on_note(reader->context, reader->process.launch, names_get(names, event.name));
    } else {
        take_event(reader, draft, &record, &event);
    }
    return record.size_bytes;
}

static void drain_chunk(struct ring_reader *reader, struct draft_batch *draft, uint32_t index)
{
    struct ring_chunk *chunk = &ring_chunks(reader->header)[index];
    const char *bytes = (const char *)reader->header + (size_t)index * RING_CHUNK_BYTES +
                        ring_data_offset(reader->chunk_count, reader->names_bytes);
    /* Acquire, in this order: a sealed chunk's size is final, and its records are all written. */
    uint32_t state = atomic_load_explicit(&chunk->state, memory_order_acquire);
    uint32_t committed = atomic_load_explicit(&chunk->committed_bytes, memory_order_acquire);
    uint32_t thread = committed ? chunk->thread : 0, *at = &reader->read_bytes[index];

    committed = MIN(committed, RING_CHUNK_BYTES) & ~7u;
    while (*at < committed) {
        size_t size = take_record(reader, draft, thread, bytes + *at, committed - *at);

        reader->malformed += !size;
        *at = size ? *at + (uint32_t)size : committed;
    }
    if (state != CHUNK_SEALED)
        return;
    *at = 0;
    atomic_store_explicit(&chunk->committed_bytes, 0, memory_order_relaxed);
    /* Release: pairs with the acquire of the thread that claims the chunk next. */
    atomic_store_explicit(&chunk->state, CHUNK_FREE, memory_order_release);
    atomic_fetch_add_explicit(&reader->header->frees, 1, memory_order_relaxed);
}

static int compare_claims(const void *a, const void *b)
{
    return COMPARE(((const struct waiting_chunk *)a)->claim,
                   ((const struct waiting_chunk *)b)->claim);
}

/* Oldest first, so that an event's beginning is nearly always read before its end. */
static size_t find_waiting(struct ring_reader *reader)
{
    size_t count = 0;

    for (uint32_t i = 0; i < reader->chunk_count; i++) {
        struct ring_chunk *chunk = &ring_chunks(reader->header)[i];
        uint32_t committed = atomic_load_explicit(&chunk->committed_bytes, memory_order_acquire);

        if (committed > reader->read_bytes[i] ||
            atomic_load_explicit(&chunk->state, memory_order_acquire) == CHUNK_SEALED)
            reader->waiting[count++] = (struct waiting_chunk){chunk->claim, i};
    }
    array_sort(reader->waiting, count, sizeof(*reader->waiting), compare_claims);
    return count;
}

static void update_process(struct ring_reader *reader, struct draft_batch *draft, Ct__End end)
{
    struct ring_header *header = reader->header;
    Ct__Process *process = &reader->process;
    int32_t rank = atomic_load_explicit(&header->rank, memory_order_relaxed);
    int32_t size = atomic_load_explicit(&header->size, memory_order_relaxed);
    uint64_t lost = atomic_load_explicit(&header->lost, memory_order_relaxed) + reader->malformed;

    rank = rank >= 0 && rank < JOB_MAX_RANKS ? rank : -1;
    if (reader->listed_after == UINT64_MAX || rank != process->rank || lost != process->lost ||
        end != process->end)
        list_process(reader, draft);
    process->rank = rank;
    process->size = size > 0 && size <= JOB_MAX_RANKS ? (uint32_t)size : 0;
    process->lost = lost;
    process->end = end;
    /* The calls that a killed process was in lasted until now. */
    if (end == CT__END__END_UNKNOWN)
        process->last_ns = clock_now_ns();
}

bool ring_reader_drain(struct ring_reader *reader, struct draft_batch *draft)
{
    if (ring_reader_is_spent(reader))
        return false;
    /* Asked first, so that whatever a dead process wrote is seen below. */
    bool ended = reader->abandoned || flock(reader->fd, LOCK_SH | LOCK_NB) == 0;
    size_t count = find_waiting(reader), done = 0;
    Ct__End end = CT__END__END_NONE;

    for (; done < count && !columns_writer_is_full(draft->columns); done++) {
        list_process(reader, draft);
        drain_chunk(reader, draft, reader->waiting[done].index);
    }
    if (ended && done == count)
        end = atomic_load_explicit(&reader->header->exited, memory_order_relaxed)
                  ? CT__END__END_EXIT
                  : CT__END__END_UNKNOWN;
    update_process(reader, draft, end);
    return done < count;
}

void ring_reader_abandon(struct ring_reader *reader)
{
    reader->abandoned = true;
}

bool ring_reader_is_spent(const struct ring_reader *reader)
{
    return reader->process.end != CT__END__END_NONE;
}
