#include "agent/drain/ring_reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process/descriptor.h"
#include "base/process/exit_status.h"

/* Shrinking never frees a ring's first chunks, so that a thread always has one to continue in. */
#define KEPT_CHUNKS 2

#define MAX_COUNT (UINT64_C(1) << 49)

/* Relaxed access, for words that publish no other data. What an agent writes for its successor is
 * read only after its death, so only the compiler must be kept from reordering those stores. */
#define LOAD(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define STORE(atomic, value)                                        \
    (atomic_store_explicit(&(atomic), value, memory_order_relaxed), \
     atomic_signal_fence(memory_order_seq_cst))

struct waiting_chunk {
    uint64_t claim;
    uint32_t index;
};

struct chunk_progress {
    uint32_t read_bytes, taken_bytes;
};

struct ring_reader {
    char *path;
    struct ring_map map;
    struct ring_decoder decoder;
    struct chunk_progress *progress; /* by chunk */
    struct waiting_chunk *waiting;
    uint32_t used_chunks; /* the rest have never been claimed */
    uint32_t held_chunks; /* sealed and read, but not yet taken */
    uint32_t room_chunks; /* that the ring has, or has been granted */
    uint64_t old_claims;  /* the ring's claim counter at the last ring_reader_shrink() */

    Ct__Process process;
    uint64_t listed_after; /* batch->finished when the process was last added to a batch */
    uint64_t lost_taken;
    int watch; /* of the process, or -1 */
    bool is_copy, pid_is_local, abandoned;
};

static struct ring_chunk *chunk_at(const struct ring_reader *reader, uint32_t index)
{
    return &ring_chunks(reader->map.header)[index];
}

static uint32_t committed_bytes(struct ring_chunk *chunk)
{
    /* Acquire: pairs with the release that publishes each record. */
    uint32_t bytes = atomic_load_explicit(&chunk->committed_bytes, memory_order_acquire);
    return MIN(bytes, RING_CHUNK_BYTES) & ~7u;
}

/* Acquire. Call it before committed_bytes(), since a chunk's size is final only once it is
 * sealed. */
static bool is_sealed(struct ring_chunk *chunk)
{
    return atomic_load_explicit(&chunk->state, memory_order_acquire) == CHUNK_SEALED;
}

static bool has_ended(const struct ring_reader *reader)
{
    return reader->abandoned || flock(reader->map.fd, LOCK_SH | LOCK_NB) == 0;
}

static void find_used(struct ring_reader *reader)
{
    uint32_t used = ring_used_chunks(reader->map.header, reader->map.opened.chunk_count);

    reader->used_chunks = MAX(reader->used_chunks, used);
}

/* Completes or rolls back the commit that an earlier agent had prepared, depending on whether its
 * batch was spooled. */
static void resume(struct ring_reader *reader, uint64_t spooled)
{
    struct ring_header *header = reader->map.header;
    bool was_spooled = LOAD(header->taking_batch) <= spooled;

    reader->lost_taken =
        MIN(was_spooled ? LOAD(header->lost_taking) : LOAD(header->lost_taken), MAX_COUNT);
    STORE(header->lost_taken, reader->lost_taken);
    STORE(header->lost_taking, reader->lost_taken);
    reader->process.lost = reader->lost_taken;
    reader->process.total_events =
        MIN(was_spooled ? LOAD(header->events_taking) : LOAD(header->events_taken), MAX_COUNT);
    STORE(header->events_taken, reader->process.total_events);
    STORE(header->events_taking, reader->process.total_events);
    find_used(reader);
    for (uint32_t i = 0; i < reader->used_chunks; i++) {
        struct ring_chunk *chunk = chunk_at(reader, i);
        uint64_t mark = was_spooled ? LOAD(chunk->taking) : LOAD(chunk->taken);
        uint32_t bytes = mark & 0xfff8;

        STORE(chunk->taken, mark);
        STORE(chunk->taking, mark);
        if (bytes && bytes <= committed_bytes(chunk) && mark == ring_bookmark(chunk, bytes))
            reader->progress[i] = (struct chunk_progress){bytes, bytes};
    }
}

static void copy_identity(struct ring_reader *reader)
{
    struct ring_header *opened = &reader->map.opened;

    reader->process.id = opened->process;
    reader->process.launch = opened->launch;
    reader->process.pid = (uint32_t)opened->pid;
    reader->process.parent = (uint32_t)opened->parent;
    reader->process.attempt = (uint32_t)opened->attempt;
    reader->process.started_ns = CLAMP(opened->started_ns, 0, EVENT_MAX_NS);
    reader->process.program = opened->program;
    reader->pid_is_local = !reader->is_copy && opened->pid > 0 && opened->pid_namespace &&
                           opened->pid_namespace == process_pid_namespace();
    if (reader->pid_is_local)
        reader->watch = process_watch(opened->pid);
}

int ring_reader_open(int fd, const char *path, struct ring_history history,
                     ring_note_handler *on_note, void *context, struct ring_reader **out,
                     struct error *err)
{
    struct ring_reader *reader = calloc(1, sizeof(*reader));

    if (!reader) {
        close(fd);
        return error_no_memory(err);
    }
    ct__process__init(&reader->process);
    reader->decoder =
        (struct ring_decoder){&reader->map, &reader->process, on_note, .context = context};
    reader->listed_after = UINT64_MAX;
    reader->watch = -1;
    reader->abandoned = reader->is_copy = history.is_copy;
    int rc = ring_map_open(&reader->map, fd, path, history.is_copy, err);

    if (rc == 0 && reader->map.opened.is_spent)
        rc = -EALREADY;
    if (rc == 0) {
        reader->path = strdup(path);
        reader->progress = calloc(reader->map.opened.chunk_count + 1, sizeof(*reader->progress));
        reader->waiting = calloc(reader->map.opened.chunk_count + 1, sizeof(*reader->waiting));
    }
    if (rc < 0 || !reader->path || !reader->progress || !reader->waiting) {
        ring_reader_close(reader);
        return rc < 0 ? rc : error_no_memory(err);
    }
    reader->room_chunks = reader->map.opened.chunk_count;
    copy_identity(reader);
    resume(reader, history.spooled);
    *out = reader;
    return 0;
}

/* Removes a spent ring. Its gpuagent keeps the file open a little longer, so the memory is freed
 * explicitly. */
static void discard(struct ring_reader *reader)
{
    const struct ring_header *opened = &reader->map.opened;

    STORE(reader->map.header->is_spent, 1);
    if (!reader->abandoned)
        fallocate(reader->map.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)ring_names_offset(opened->chunk_count), RING_MAX_BYTES);
    unlink(reader->path);
}

void ring_reader_close(struct ring_reader *reader)
{
    if (!reader)
        return;
    if (reader->path && ring_reader_is_spent(reader) && !reader->is_copy)
        discard(reader);
    ring_map_close(&reader->map);
    descriptor_close(&reader->watch);
    free(reader->path);
    free(reader->progress);
    free(reader->waiting);
    free(reader);
}

static void list_process(struct ring_reader *reader, struct batch_builder *batch)
{
    if (reader->listed_after != batch->finished)
        ring_decoder_start(&reader->decoder, batch);
    reader->listed_after = batch->finished;
}

/* Returns false if the batch is full before the chunk's end. */
static bool drain_chunk(struct ring_reader *reader, struct batch_builder *batch, uint32_t index)
{
    struct ring_chunk *chunk = chunk_at(reader, index);
    const char *bytes = ring_map_bytes(&reader->map, index);
    uint32_t committed = committed_bytes(chunk), *at = &reader->progress[index].read_bytes;
    uint32_t thread = committed ? chunk->thread : 0;

    list_process(reader, batch);
    if (!ring_decoder_take(&reader->decoder, batch, thread, bytes, at, committed)) {
        /* The rest of the chunk is given up. */
        atomic_fetch_add_explicit(&reader->map.header->lost, 1, memory_order_relaxed);
        *at = committed;
    }
    return *at >= committed;
}

static void free_if_taken(struct ring_reader *reader, uint32_t index)
{
    struct ring_chunk *chunk = chunk_at(reader, index);

    if (!is_sealed(chunk) || reader->progress[index].taken_bytes < committed_bytes(chunk))
        return;
    reader->progress[index] = (struct chunk_progress){0};
    STORE(chunk->committed_bytes, 0);
    /* Counted before the chunk is freed, since a count that is too high does no harm. */
    atomic_fetch_add_explicit(&reader->map.header->frees, 1, memory_order_relaxed);
    /* Release: pairs with the acquire of the thread that claims the chunk next. */
    atomic_store_explicit(&chunk->state, CHUNK_FREE, memory_order_release);
}

static int compare_claims(const void *a, const void *b)
{
    return COMPARE(((const struct waiting_chunk *)a)->claim,
                   ((const struct waiting_chunk *)b)->claim);
}

/* Lists the chunks that have unread records, and returns their number. The oldest come first, so
 * that an event's begin is nearly always read before its end. */
static size_t find_waiting(struct ring_reader *reader)
{
    size_t count = 0;

    reader->held_chunks = 0;
    for (uint32_t i = 0; i < reader->used_chunks; i++) {
        struct ring_chunk *chunk = chunk_at(reader, i);

        free_if_taken(reader, i);
        reader->held_chunks += is_sealed(chunk);
        if (committed_bytes(chunk) > reader->progress[i].read_bytes)
            reader->waiting[count++] = (struct waiting_chunk){chunk->claim, i};
    }
    array_sort(reader->waiting, count, sizeof(*reader->waiting), compare_claims);
    return count;
}

static void note_outliving(const struct ring_reader *reader, struct batch_builder *batch)
{
    struct error note;

    error_format(&note,
                 "a process of %s outlived the command, and its tracing stopped a second after the "
                 "command ended; have the command wait for it",
                 reader->process.program);
    batch_builder_add_note(batch, 0, note.message, false);
}

static void describe_end(struct ring_reader *reader, struct batch_builder *batch)
{
    Ct__Process *process = &reader->process;
    bool exited = LOAD(reader->map.header->exited);
    int status = LOAD(reader->map.header->exit_status), wait_status = 0;

    process->end = exited ? CT__END__END_EXIT : CT__END__END_UNKNOWN;
    process->has_code = exited && status >= 0;
    process->code = process->has_code ? status & 0xff : 0;
    if (reader->pid_is_local && !reader->abandoned &&
        process_state((int)process->pid, reader->watch, &wait_status) == PROCESS_ENDED) {
        process->end = WIFSIGNALED(wait_status) ? CT__END__END_SIGNAL : CT__END__END_EXIT;
        process->code = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
        process->has_code = true;
    }
    if (reader->abandoned && !reader->is_copy && process->total_events &&
        flock(reader->map.fd, LOCK_SH | LOCK_NB) < 0)
        note_outliving(reader, batch);
    process->ended_ns = MAX(batch_builder_now_ns(batch), process->last_ns);
    /* The calls that a killed process was in lasted until now. */
    if (!exited)
        process->last_ns = process->ended_ns;
}

static void update_process(struct ring_reader *reader, struct batch_builder *batch)
{
    struct ring_header *header = reader->map.header;
    Ct__Process *process = &reader->process;
    int32_t rank = LOAD(header->rank), size = LOAD(header->size);
    int64_t reset_ns = LOAD(header->reset_ns);
    /* Acquire: pairs with the release that follows the times of the losses. */
    uint64_t lost = atomic_load_explicit(&header->lost, memory_order_acquire);

    rank = rank >= 0 && rank < JOB_MAX_RANKS ? rank : -1;
    reset_ns = CLAMP(reset_ns, 0, EVENT_MAX_NS);
    lost = CLAMP(lost, process->lost, MAX_COUNT);
    if (reader->listed_after == UINT64_MAX || rank != process->rank || lost != process->lost ||
        reset_ns != process->reset_ns)
        list_process(reader, batch);
    process->rank = rank;
    process->size = size > 0 && size <= JOB_MAX_RANKS ? (uint32_t)size : 0;
    process->lost = lost;
    process->reset_ns = reset_ns;
}

bool ring_reader_drain(struct ring_reader *reader, struct batch_builder *batch)
{
    if (ring_reader_is_spent(reader))
        return false;
    /* Check for the exit first, so that everything a dead process wrote is read below. */
    bool ended = has_ended(reader);

    find_used(reader);
    size_t count = find_waiting(reader), done = 0;

    while (done < count && drain_chunk(reader, batch, reader->waiting[done].index))
        done++;
    update_process(reader, batch);
    if (ended && done == count) {
        list_process(reader, batch);
        describe_end(reader, batch);
        return false;
    }
    return done < count || reader->held_chunks > reader->room_chunks / 4;
}

static void add_gap(struct ring_reader *reader, struct batch_builder *batch)
{
    struct ring_header *header = reader->map.header;
    int64_t from_ns = atomic_exchange_explicit(&header->lost_from_ns, 0, memory_order_relaxed);
    int64_t until_ns = LOAD(header->lost_until_ns), now_ns = batch_builder_now_ns(batch);
    Ct__Gap gap = CT__GAP__INIT;

    gap.process = reader->process.id;
    gap.events = reader->process.lost - reader->lost_taken;
    gap.last_ns = until_ns > 0 && until_ns < EVENT_MAX_NS ? until_ns : now_ns;
    gap.first_ns = from_ns > 0 && from_ns < gap.last_ns ? from_ns : gap.last_ns;
    batch_builder_add_gap(batch, &gap);
}

void ring_reader_prepare(struct ring_reader *reader, struct batch_builder *batch)
{
    if (reader->listed_after != batch->finished)
        return;
    STORE(reader->map.header->taking_batch, batch->source.batches + 1);
    for (uint32_t i = 0; i < reader->used_chunks; i++) {
        struct ring_chunk *chunk = chunk_at(reader, i);

        if (reader->progress[i].read_bytes > reader->progress[i].taken_bytes)
            STORE(chunk->taking, ring_bookmark(chunk, reader->progress[i].read_bytes));
    }
    reader->process.total_events += reader->process.events;
    STORE(reader->map.header->events_taking, reader->process.total_events);
    STORE(reader->map.header->lost_taking, reader->process.lost);
    if (reader->process.lost > reader->lost_taken)
        add_gap(reader, batch);
    reader->lost_taken = reader->process.lost;
}

void ring_reader_commit(struct ring_reader *reader)
{
    STORE(reader->map.header->lost_taken, reader->lost_taken);
    STORE(reader->map.header->events_taken, reader->process.total_events);
    /* Free the sealed chunks first. If no chunk is free and a thread's own is fully taken, the
     * thread abandons the rest of that chunk. */
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < reader->used_chunks; i++) {
            struct chunk_progress *progress = &reader->progress[i];
            struct ring_chunk *chunk = chunk_at(reader, i);

            if (progress->read_bytes <= progress->taken_bytes || (!pass && !is_sealed(chunk)))
                continue;
            progress->taken_bytes = progress->read_bytes;
            STORE(chunk->taken, LOAD(chunk->taking));
            free_if_taken(reader, i);
        }
    }
}

void ring_reader_steer(struct ring_reader *reader, const struct ring_order *order)
{
    struct ring_header *header = reader->map.header;
    int64_t now_ns = clock_now_ns();
    bool armed = false;

    if (order->number) {
        struct ring_window *window = &header->windows[1 + order->number % (RING_WINDOWS - 1)];

        STORE(window->from_ns, order->from_ns);
        /* Release: pairs with the probe's acquire, which reads the end first. */
        atomic_store_explicit(&window->until_ns, order->until_ns, memory_order_release);
    }
    for (struct ring_window *window = header->windows; window < header->windows + RING_WINDOWS;
         window++)
        armed |=
            now_ns + RING_ARM_EARLY_NS >= LOAD(window->from_ns) && now_ns < LOAD(window->until_ns);
    if (LOAD(header->armed) != armed)
        STORE(header->armed, armed);
}

int64_t ring_reader_backed_bytes(const struct ring_reader *reader)
{
    int64_t bytes = LOAD(reader->map.header->backed_bytes);

    return CLAMP(bytes, 0, RING_MAX_BYTES);
}

void ring_reader_grant(struct ring_reader *reader, struct shm_budget budget, size_t rings)
{
    struct ring_header *header = reader->map.header;
    int64_t bytes = ring_reader_backed_bytes(reader);
    /* Only half is handed out, since other jobs' agents see the same free space. */
    int64_t share_bytes = MAX(shm_budget_room_for_ring(budget, bytes), 0) / 2 / (int64_t)rings;
    int64_t granted_bytes = MIN(bytes + share_bytes, RING_MAX_BYTES);

    if (LOAD(header->granted_bytes) != granted_bytes)
        STORE(header->granted_bytes, granted_bytes);
    reader->room_chunks =
        (uint32_t)MIN(granted_bytes / RING_CHUNK_BYTES, reader->map.opened.chunk_count);
}

int64_t ring_reader_nameless_bytes(struct ring_reader *reader)
{
    struct stat status;

    if (fstat(reader->map.fd, &status) < 0 || status.st_nlink)
        return 0;
    STORE(reader->map.header->is_nameless, 1);
    return status.st_blocks * S_BLKSIZE;
}

static void release_memory(struct ring_reader *reader, uint32_t index)
{
    struct ring_chunk *chunk = chunk_at(reader, index);
    off_t offset = ring_map_bytes(&reader->map, index) - (const char *)reader->map.header;
    uint32_t bytes = MIN(chunk->backed_bytes, RING_CHUNK_BYTES);

    chunk->backed_bytes = 0;
    fallocate(reader->map.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, RING_CHUNK_BYTES);
    atomic_fetch_sub_explicit(&reader->map.header->backed_bytes, bytes, memory_order_relaxed);
}

void ring_reader_shrink(struct ring_reader *reader)
{
    for (uint32_t i = KEPT_CHUNKS; i < reader->used_chunks; i++) {
        struct ring_chunk *chunk = chunk_at(reader, i);
        uint32_t state = CHUNK_FREE;

        /* Claim the chunk as a thread would, so that none takes it meanwhile. */
        if (!atomic_compare_exchange_strong_explicit(&chunk->state, &state, CHUNK_CLAIMED,
                                                     memory_order_acquire, memory_order_relaxed))
            continue;
        if (chunk->backed_bytes && chunk->claim < reader->old_claims)
            release_memory(reader, i);
        atomic_store_explicit(&chunk->state, CHUNK_FREE, memory_order_release);
    }
    reader->old_claims = LOAD(reader->map.header->claims);
}

int64_t ring_reader_gpu_delivered_ns(const struct ring_reader *reader)
{
    /* Acquire: pairs with the probe's release, which follows the records that it vouches for. */
    int64_t delivered_ns =
        atomic_load_explicit(&reader->map.header->gpu_delivered_ns, memory_order_acquire);

    return delivered_ns > 0 && !ring_reader_is_spent(reader) ? delivered_ns : INT64_MAX;
}

void ring_reader_request_gpu_flush(struct ring_reader *reader)
{
    atomic_fetch_add_explicit(&reader->map.header->gpu_flush_requests, 1, memory_order_relaxed);
}

const Ct__Process *ring_reader_process(const struct ring_reader *reader)
{
    return &reader->process;
}

bool ring_reader_pid_is_local(const struct ring_reader *reader)
{
    return reader->pid_is_local;
}

bool ring_reader_can_wait(const struct ring_reader *reader, int *watch)
{
    *watch = reader->watch;
    return (int64_t)reader->room_chunks * RING_CHUNK_BYTES > RING_DEFAULT_BYTES * 3 / 4 &&
           (reader->watch >= 0 || !ring_reader_pid_is_local(reader));
}

int64_t ring_reader_keep_ns(const struct ring_reader *reader)
{
    return CLAMP(reader->map.opened.keep_ns, 0, EVENT_MAX_NS);
}

void ring_reader_abandon(struct ring_reader *reader)
{
    reader->abandoned = true;
}

bool ring_reader_is_spent(const struct ring_reader *reader)
{
    return reader->process.end != CT__END__END_NONE;
}
