#include "agent/probe/recorder.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/capture.h"
#include "base/array.h"
#include "base/clock.h"

/* An event's id has the thread's number in its high bits, and a per-thread count in these low
 * ones. */
#define ID_COUNT_BITS 40

/* The last bytes of a chunk are reserved for RECORD_END, so that a full ring does not make a
 * finished call look unfinished. */
#define TAIL_BYTES 1024

/* Room for several thousand of the longest kernel names. */
#define INTERNED_BYTES (16 << 20)

#define SEARCH_AGAIN_NS NS_PER_MS

#define PREFETCH_BYTES 256

#define ALWAYS_INLINE __attribute__((always_inline)) static inline

/* Where a thread is writing in the ring. */
struct thread_writer {
    char *next; /* where the next record goes */
    char *end;  /* limit of the fast path; never before `next` */
    char *start;
    struct ring_chunk *chunk;
    uint64_t last_id;
    uint32_t generation; /* of the ring that these pointers refer to */
    uint32_t thread;     /* 0 until the thread's first event */
    bool inherited;      /* the chunk was another thread's, so each record has FIELD_THREAD */
    bool busy;           /* a record is being written; a signal handler must not add one */
};

static PROBE_THREAD_LOCAL struct thread_writer writer;

static struct process_ring *const process = &process_ring;

static void forget_chunk(void)
{
    writer.chunk = NULL;
    writer.next = writer.end = writer.start = NULL;
    writer.inherited = false;
}

/* Tells the agent that the thread will write no more to its chunk. */
static void seal_chunk(void)
{
    /* Release: pairs with the agent's acquire, after which committed_bytes is final. */
    if (writer.chunk)
        atomic_store_explicit(&writer.chunk->state, CHUNK_SEALED, memory_order_release);
    forget_chunk();
}

/* After a fork, the thread's chunk is in the parent's ring, which is not mapped here. */
static void forget_parents_ring(void)
{
    if (writer.generation == LOAD_RELAXED(process->generation))
        return;
    forget_chunk();
    writer.generation = LOAD_RELAXED(process->generation);
    writer.thread = 0;
}

static size_t used_bytes(void)
{
    return (size_t)(writer.next - writer.start);
}

static size_t room_bytes(void)
{
    return writer.chunk ? writer.chunk->backed_bytes - used_bytes() : 0;
}

/* Offers an ending thread's chunk to future threads. Otherwise every short-lived thread would use
 * up a whole chunk for a few events. */
static void leave_chunk_to_others(void)
{
    if (!writer.chunk || used_bytes() >= RING_CHUNK_BYTES - RING_CHUNK_BYTES / 8)
        return;
    size_t slots = MIN(PROCESS_RING_SPARE_CHUNKS, process_ring_current()->chunk_count / 4);

    for (size_t i = 0; writer.chunk && i < slots; i++) {
        struct ring_chunk *none = NULL;

        /* Release: pairs with inherit_chunk(). */
        if (atomic_compare_exchange_strong_explicit(&process->spares[i], &none, writer.chunk,
                                                    memory_order_release, memory_order_relaxed))
            forget_chunk();
    }
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    forget_parents_ring();
    leave_chunk_to_others();
    seal_chunk();
    /* If a later destructor records an event, this makes it register the thread again. */
    writer.thread = 0;
}

DEFINE_WATCH_THREAD(on_thread_exit, NULL)

static void register_thread(void)
{
    /* A forked child continues its parent's count, so their event ids never collide. */
    static _Atomic uint64_t threads;
    KEEP_ERRNO;
    uint64_t number = ADD_RELAXED(threads, 1) + 1;

    writer.thread = (uint32_t)syscall(SYS_gettid);
    writer.last_id = number << ID_COUNT_BITS;
    watch_thread();
}

static uint32_t index_of(struct ring_chunk *chunk)
{
    return (uint32_t)(chunk - ring_chunks(process_ring_current()));
}

static void write_into(struct ring_chunk *chunk)
{
    writer.chunk = chunk;
    writer.start = ring_file_chunk_bytes(&process->file, index_of(chunk));
    writer.next = writer.start + LOAD_RELAXED(chunk->committed_bytes);
}

/* Takes over a chunk that an ended thread has left, if there is one. */
static void inherit_chunk(void)
{
    for (size_t i = 0; i < PROCESS_RING_SPARE_CHUNKS && !writer.chunk; i++) {
        struct ring_chunk *chunk = LOAD_RELAXED(process->spares[i]);

        if (chunk &&
            (chunk = atomic_exchange_explicit(&process->spares[i], NULL, memory_order_acquire)))
            write_into(chunk);
    }
    writer.inherited = writer.chunk;
}

/* Makes sure that the first `bytes` of the thread's chunk are backed by memory. False if that
 * fails. */
static bool back_chunk(struct ring_chunk *chunk, size_t bytes)
{
    struct thread_state saved;

    if (bytes <= chunk->backed_bytes)
        return true;
    if (bytes > RING_CHUNK_BYTES || !process_ring_lock(&saved))
        return false;
    bool is_backed = ring_file_back_chunk(&process->file, index_of(chunk), bytes);

    process_ring_unlock(&saved);
    return is_backed;
}

/* Makes sure that the ring has grown to include this chunk, which is at most the next unused one.
 * False if it cannot grow. */
static bool reach_chunk(struct ring_header *ring, uint32_t index)
{
    struct thread_state saved;

    if (index < ring_used_chunks(ring, ring->chunk_count))
        return true;
    if (!process_ring_lock(&saved))
        return false;
    bool is_in_use =
        index < ring_used_chunks(ring, ring->chunk_count) || ring_file_add_chunk(&process->file);

    process_ring_unlock(&saved);
    return is_in_use;
}

/* Claims the lowest free chunk, so that the ring grows only when the agent falls behind. */
static bool claim_chunk(struct ring_header *ring, size_t bytes)
{
    bool may_grow = true;

    for (uint32_t i = 0;
         may_grow ? reach_chunk(ring, i) : i < ring_used_chunks(ring, ring->chunk_count); i++) {
        struct ring_chunk *chunk = &ring_chunks(ring)[i];
        uint32_t state = LOAD_RELAXED(chunk->state);

        /* Acquire: pairs with the release of CHUNK_FREE, by the agent or below. */
        if (state != CHUNK_FREE ||
            !atomic_compare_exchange_strong_explicit(&chunk->state, &state, CHUNK_CLAIMED,
                                                     memory_order_acquire, memory_order_relaxed))
            continue;
        if (may_grow ? back_chunk(chunk, bytes) : bytes <= chunk->backed_bytes) {
            seal_chunk();
            chunk->thread = writer.thread;
            chunk->claim = ADD_RELAXED(ring->claims, 1);
            write_into(chunk);
            return true;
        }
        atomic_store_explicit(&chunk->state, CHUNK_FREE, memory_order_release);
        may_grow = false;
    }
    return false;
}

/* Makes room by backing more of the thread's chunk, or by claiming another. */
static bool find_room(struct ring_header *ring, size_t bytes)
{
    uint64_t frees = LOAD_RELAXED(ring->frees);

    if (frees == LOAD_RELAXED(process->frees_when_full) &&
        clock_now_ns() < LOAD_RELAXED(process->search_at_ns))
        return false;
    if ((writer.chunk && back_chunk(writer.chunk, used_bytes() + bytes)) ||
        claim_chunk(ring, bytes))
        return true;
    STORE_RELAXED(process->frees_when_full, frees);
    STORE_RELAXED(process->search_at_ns, clock_now_ns() + SEARCH_AGAIN_NS);
    return false;
}

static bool make_room(enum ring_record_kind kind, size_t size)
{
    struct ring_header *ring = recorder_borrow_ring();
    size_t wanted = size + (kind == RECORD_END ? 0 : TAIL_BYTES);

    forget_parents_ring();
    if (!ring)
        return false;
    if (!writer.thread) {
        register_thread();
        inherit_chunk();
    }
    if (room_bytes() >= wanted || find_room(ring, wanted))
        return true;
    /* Give up a chunk that the agent has read to its end. If every chunk belongs to some thread,
     * nothing else would ever free one. */
    if (writer.chunk &&
        LOAD_RELAXED(writer.chunk->taken) == ring_bookmark(writer.chunk, (uint32_t)used_bytes()))
        seal_chunk();
    return false;
}

/* A label's cache has this stamp in its upper half if the offset in its lower half is valid for the
 * current ring. It is never 0. */
static inline uint64_t cache_stamp(void)
{
    return (uint64_t)LOAD_RELAXED(process->generation) + 1;
}

PROBE_APART static uint32_t store_label(struct label *label, bool is_optional)
{
    struct thread_state saved;

    if (!recorder_borrow_ring() || !process_ring_lock(&saved))
        return 0;
    int64_t offset = ring_file_add_name(&process->file, label->text, is_optional);

    /* Release: pairs with label_offset(), so no other thread's record can refer to the text before
     * it is written. */
    if (offset != -EAGAIN)
        atomic_store_explicit(&label->cache, cache_stamp() << 32 | (uint32_t)MAX(offset, 0),
                              memory_order_release);
    process_ring_unlock(&saved);
    return (uint32_t)MAX(offset, 0);
}

/* The offset of a lasting label in the name table, or 0 if it did not fit. An event's own name
 * `is_optional` there, since the record can carry the text instead. */
static inline uint32_t label_offset(struct label *label, bool is_optional)
{
    uint64_t cache = atomic_load_explicit(&label->cache, memory_order_acquire);
    return cache >> 32 == cache_stamp() ? (uint32_t)cache : store_label(label, is_optional);
}

static inline void set_busy(bool busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    writer.busy = busy;
    atomic_signal_fence(memory_order_seq_cst);
}

/* A record that is about to be written, without its fields. */
struct new_record {
    enum ring_record_kind kind;
    enum category category;
    uint32_t name;
    uint32_t text_bytes;
    const char *text;
    int64_t time_ns;
    uint64_t second; /* the id or the end time; a RECORD_BEGIN gets a new id instead */
};

static inline size_t bytes_for(const struct new_record *entry, size_t values)
{
    return sizeof(struct ring_record) + values * sizeof(int64_t) + ((entry->text_bytes + 7) & ~7u);
}

/* Writes a record, for which there must be room. Returns its id or end time. */
ALWAYS_INLINE uint64_t put_record(const struct new_record *entry, const struct fields *fields)
{
    struct ring_record *record = (struct ring_record *)writer.next;
    int64_t *values = (int64_t *)(record + 1), *end = fields ? fields_pack(fields, values) : values;
    uint64_t second = entry->kind == RECORD_BEGIN ? ++writer.last_id : entry->second;
    size_t size = bytes_for(entry, (size_t)(end - values));

    /* These cache lines were last read by the agent. Without the prefetch, the job's next atomic
     * instruction would stall until our stores own them. */
    __builtin_prefetch((char *)record + PREFETCH_BYTES, 1);
    __builtin_prefetch((char *)record + PREFETCH_BYTES + 64, 1);
    record->size_bytes = (uint16_t)size;
    record->kind = entry->kind;
    record->category = entry->category;
    record->name = entry->text_bytes ? RING_NAME_INLINE | entry->text_bytes : entry->name;
    record->time_ns = entry->time_ns;
    record->id = second;
    record->present = fields ? fields->present : 0;
    if (entry->text_bytes)
        memcpy(end, entry->text, entry->text_bytes);
    writer.next = (char *)record + size;
    /* Release: publishes the record to the agent's acquire of committed_bytes. */
    atomic_store_explicit(&writer.chunk->committed_bytes, (uint32_t)(writer.next - writer.start),
                          memory_order_release);
    return second;
}

__attribute__((noinline, cold)) static uint64_t put_record_slowly(const struct new_record *entry,
                                                                  const struct fields *fields)
{
    size_t values = fields ? fields_packed_words(fields) : 0;
    struct fields named;
    uint64_t id = 0;

    if (make_room(entry->kind, bytes_for(entry, values + 1))) {
        named.present = 0;
        if (writer.inherited)
            fields_set(&named, FIELD_THREAD, writer.thread);
        if (fields)
            fields_merge(&named, fields);
        id = put_record(entry, &named);
    } else {
        process_ring_count_lost(1, entry->time_ns);
    }
    writer.end = writer.inherited || room_bytes() < TAIL_BYTES
                     ? writer.next
                     : writer.next + room_bytes() - TAIL_BYTES;
    return id;
}

/* Returns the record's id or end time, or 0 if it is dropped. */
ALWAYS_INLINE uint64_t write_record(enum ring_record_kind kind, enum category category,
                                    struct label *label, int64_t time_ns, uint64_t second,
                                    const struct fields *fields)
{
    if (writer.busy) {
        process_ring_count_lost(1, time_ns);
        return 0;
    }
    set_busy(true);

    struct new_record entry = {
        .kind = kind, .category = category, .time_ns = time_ns, .second = second};

    if (label && !(label->lasting && (entry.name = label_offset(label, true)))) {
        entry.text = label->text;
        entry.text_bytes = (uint32_t)strnlen(label->text, RING_MAX_TEXT_BYTES);
    }
    /* Assuming that every field is present is cheaper than counting them. Extended fields take the
     * slow path, which leaves the fast one without a call. */
    size_t most_bytes = bytes_for(&entry, fields && fields->present ? FIELD_EXTENDED : 0);

    if ((size_t)(writer.end - writer.next) >= most_bytes &&
        writer.generation == LOAD_RELAXED(process->generation) &&
        !(fields && mask_has_extended(fields->present))) {
        second = put_record(&entry, fields);
    } else {
        /* Pass a copy, so that the fast path can keep the original in registers. */
        struct new_record copy = entry;
        second = put_record_slowly(&copy, fields);
    }
    set_busy(false);
    return second;
}

static inline bool admits(enum category category, int64_t start_ns, const struct fields *fields)
{
    return !recorder_is_off() && capture_admits(category, start_ns, fields);
}

uint64_t recorder_begin(enum category category, struct label *name, int64_t start_ns,
                        const struct fields *fields)
{
    if (!admits(category, start_ns, fields))
        return 0;
    return write_record(RECORD_BEGIN, category, name, start_ns, 0, fields);
}

uint64_t recorder_begin_range(const char *name)
{
    int64_t start_ns = clock_now_ns();

    if (!capture_admits(CATEGORY_USER_ANNOTATION, start_ns, NULL))
        return 0;
    return write_record(RECORD_BEGIN, CATEGORY_USER_ANNOTATION, &(struct label){.text = name},
                        start_ns, 0, NULL);
}

void recorder_end_now(uint64_t id)
{
    if (id && !recorder_is_off())
        write_record(RECORD_END, 0, NULL, clock_now_ns(), id, NULL);
}

void recorder_end(uint64_t id, int64_t end_ns, const struct fields *fields)
{
    if (id)
        write_record(RECORD_END, 0, NULL, end_ns, id, fields);
}

void recorder_slice(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields)
{
    if (admits(category, start_ns, fields))
        write_record(RECORD_SLICE, category, name, start_ns, (uint64_t)end_ns, fields);
}

void recorder_mark(enum category category, struct label *name, int64_t time_ns,
                   const struct fields *fields)
{
    if (admits(category, time_ns, fields))
        write_record(RECORD_MARK, category, name, time_ns, 0, fields);
}

void recorder_name_thread(uint32_t thread, const char *name)
{
    struct fields fields = {0};

    if (recorder_is_off())
        return;
    fields_set(&fields, FIELD_THREAD, thread);
    write_record(RECORD_THREAD_NAME, 0, &(struct label){.text = name}, clock_now_ns(), 0, &fields);
}

void recorder_note(const char *format, ...)
{
    char text[1024];
    va_list args;

    if (recorder_is_off())
        return;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(args);
    write_record(RECORD_NOTE, 0, &(struct label){.text = text}, clock_now_ns(), 0, NULL);
}

void recorder_exception(const char *text)
{
    if (!recorder_is_off())
        write_record(RECORD_EXCEPTION, 0, &(struct label){.text = text}, clock_now_ns(), 0, NULL);
}

struct label *recorder_intern(const char *text)
{
    static struct label_quota quota = {.limit_bytes = INTERNED_BYTES};
    return label_intern(text, &quota);
}

void recorder_set_name(struct fields *fields, enum field field, struct label *label)
{
    uint32_t offset = label ? label_offset(label, false) : 0;

    if (offset)
        fields_set(fields, field, offset);
}

PROBE_APART void recorder_count_lost(uint64_t events)
{
    if (recorder_is_off())
        return;
    recorder_borrow_ring();
    process_ring_count_lost(events, clock_now_ns());
}

void recorder_set_rank(int rank, int size)
{
    struct ring_header *ring = recorder_borrow_ring();

    if (ring) {
        STORE_RELAXED(ring->rank, rank);
        STORE_RELAXED(ring->size, size);
    }
}

bool recorder_wants(const char *source)
{
    const char *sources = getenv(RING_SOURCES_VARIABLE);
    return getenv(RING_DIRECTORY_VARIABLE) && (!sources || strstr(sources, source));
}
