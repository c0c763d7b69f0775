#include "agent/probe/recorder.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/ring_file.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/map.h"

/* An id is the thread's number above a count of its events. */
#define ID_COUNT_BITS 40

struct writer {
    char *next; /* where the next record goes; equals `end` when there is no chunk */
    char *end;
    char *start;
    struct ring_chunk *chunk;
    uint64_t last_id;
    uint32_t thread; /* 0 until the thread's first event */
    bool busy;       /* inside a record, which a signal handler must not interleave with */
};

static PROBE_THREAD_LOCAL struct writer writer;

static struct {
    pthread_mutex_t lock; /* for creating the ring, and for the two tables of names */
    _Atomic(struct ring_header *) ring;
    bool tried;
    uint32_t generation; /* counts forks, each of which empties the ring's name table */
    uint32_t names_used;
    struct map labels; /* by the hash of their text */
    _Atomic uint64_t threads;
    pthread_key_t thread_exit;
    pthread_once_t hooks;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER, .generation = 1, .hooks = PTHREAD_ONCE_INIT};

static void lock(void)
{
    pthread_mutex_lock(&shared.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&shared.lock);
}

static void seal_chunk(void)
{
    /* Release: pairs with the agent's acquire, after which committed_bytes is final. */
    if (writer.chunk)
        atomic_store_explicit(&writer.chunk->state, CHUNK_SEALED, memory_order_release);
    writer.chunk = NULL;
    writer.next = writer.end = writer.start = NULL;
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    seal_chunk();
    /* A later destructor that records an event then registers this one again. */
    writer.thread = 0;
}

static void on_fork_in_child(void)
{
    writer = (struct writer){0};
    atomic_store_explicit(&shared.ring, NULL, memory_order_relaxed);
    shared.tried = false;
    shared.generation++;
    shared.names_used = 0;
    unlock();
}

static void install_hooks(void)
{
    pthread_key_create(&shared.thread_exit, on_thread_exit);
    pthread_atfork(lock, unlock, on_fork_in_child);
}

__attribute__((destructor)) static void on_process_exit(void)
{
    struct ring_header *ring = atomic_load_explicit(&shared.ring, memory_order_acquire);

    if (ring)
        atomic_store_explicit(&ring->exited, 1, memory_order_relaxed);
}

static struct ring_header *borrow_ring(void)
{
    /* Acquire: pairs with the release below, which publishes the filled header. */
    struct ring_header *ring = atomic_load_explicit(&shared.ring, memory_order_acquire);

    if (ring)
        return ring;
    int saved_errno = errno;
    pthread_once(&shared.hooks, install_hooks);
    lock();
    if (!shared.tried)
        atomic_store_explicit(&shared.ring, ring_file_create(), memory_order_release);
    shared.tried = true;
    unlock();
    errno = saved_errno;
    return atomic_load_explicit(&shared.ring, memory_order_acquire);
}

static void enrol_thread(void)
{
    int saved_errno = errno;
    uint64_t number = atomic_fetch_add_explicit(&shared.threads, 1, memory_order_relaxed) + 1;

    writer.thread = (uint32_t)syscall(SYS_gettid);
    writer.last_id = number << ID_COUNT_BITS;
    pthread_setspecific(shared.thread_exit, &writer);
    errno = saved_errno;
}

/* Takes the first free chunk, so that a job which the agent keeps up with touches few pages. */
__attribute__((noinline)) static bool claim_chunk(void)
{
    struct ring_header *ring = borrow_ring();

    if (!ring)
        return false;
    if (!writer.thread)
        enrol_thread();
    seal_chunk();
    /* The counters only spare a full ring the search; the exchange below decides. */
    if (atomic_load_explicit(&ring->claims, memory_order_relaxed) >=
        atomic_load_explicit(&ring->frees, memory_order_relaxed) + ring->chunk_count)
        return false;

    for (uint32_t i = 0; i < ring->chunk_count; i++) {
        struct ring_chunk *chunk = &ring_chunks(ring)[i];
        uint32_t state = atomic_load_explicit(&chunk->state, memory_order_relaxed);

        /* Acquire: pairs with the agent's release of CHUNK_FREE, made after its last read. */
        if (state != CHUNK_FREE ||
            !atomic_compare_exchange_strong_explicit(&chunk->state, &state, CHUNK_CLAIMED,
                                                     memory_order_acquire, memory_order_relaxed))
            continue;
        chunk->thread = writer.thread;
        chunk->claim = atomic_fetch_add_explicit(&ring->claims, 1, memory_order_relaxed);
        writer.chunk = chunk;
        writer.start = (char *)ring + ring_data_offset(ring->chunk_count, ring->names_bytes) +
                       (size_t)i * RING_CHUNK_BYTES;
        writer.next = writer.start;
        writer.end = writer.start + RING_CHUNK_BYTES;
        return true;
    }
    return false;
}

__attribute__((noinline)) static uint32_t store_label(struct label *label)
{
    struct ring_header *ring = borrow_ring();
    size_t size = strnlen(label->text, RING_MAX_TEXT_BYTES);
    uint32_t offset = 0;

    if (!ring)
        return 0;
    lock();
    /* The table starts as zeroes: offset 0 is the empty name, and terminators need no writing. */
    if (shared.names_used + size + 2 <= ring->names_bytes) {
        offset = shared.names_used + 1;
        memcpy((char *)ring + ring_names_offset(ring->chunk_count) + offset, label->text, size);
        shared.names_used += (uint32_t)size + 1;
    }
    /* Release: pairs with label_offset(), so another thread's record never precedes the text. */
    atomic_store_explicit(&label->cache, (uint64_t)shared.generation << 32 | offset,
                          memory_order_release);
    unlock();
    return offset;
}

/* Where a lasting label is in the name table, or 0 if it did not fit. */
static inline uint32_t label_offset(struct label *label)
{
    uint64_t cache = atomic_load_explicit(&label->cache, memory_order_acquire);
    return cache >> 32 == shared.generation ? (uint32_t)cache : store_label(label);
}

static inline void set_busy(bool busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    writer.busy = busy;
    atomic_signal_fence(memory_order_seq_cst);
}

/* `second` is the record's id or end; a RECORD_BEGIN gets a new id. Returns it, or 0 if dropped. */
__attribute__((always_inline)) static inline uint64_t
write_record(enum ring_record_kind kind, enum category category, struct label *label,
             int64_t time_ns, uint64_t second, const struct fields *fields)
{
    if (writer.busy) {
        struct ring_header *ring = atomic_load_explicit(&shared.ring, memory_order_acquire);
        if (ring)
            atomic_fetch_add_explicit(&ring->lost, 1, memory_order_relaxed);
        return 0;
    }
    set_busy(true);

    uint32_t name = label && label->lasting ? label_offset(label) : 0;
    size_t text_bytes = label && !name ? strnlen(label->text, RING_MAX_TEXT_BYTES) : 0;
    uint64_t present = fields ? fields->present : 0;
    size_t size = sizeof(struct ring_record) + ((text_bytes + 7) & ~(size_t)7) +
                  (present ? sizeof(int64_t) * (size_t)__builtin_popcountll(present) : 0);

    if ((size_t)(writer.end - writer.next) < size && !claim_chunk()) {
        recorder_count_lost(1);
        set_busy(false);
        return 0;
    }
    if (kind == RECORD_BEGIN)
        second = ++writer.last_id;

    struct ring_record *record = (struct ring_record *)writer.next;
    int64_t *values = (int64_t *)(record + 1);
    *record = (struct ring_record){
        .size_bytes = (uint16_t)size,
        .kind = kind,
        .category = category,
        .name = text_bytes ? RING_NAME_INLINE | (uint32_t)text_bytes : name,
        .time_ns = time_ns,
        .id = second,
        .present = present,
    };
    if (present)
        values = fields_pack(fields, values);
    if (text_bytes)
        memcpy(values, label->text, text_bytes);
    writer.next += size;
    /* Release: publishes the record to the agent's acquire of committed_bytes. */
    atomic_store_explicit(&writer.chunk->committed_bytes, (uint32_t)(writer.next - writer.start),
                          memory_order_release);
    set_busy(false);
    return second;
}

uint64_t recorder_begin(enum category category, struct label *name, int64_t start_ns,
                        const struct fields *fields)
{
    return write_record(RECORD_BEGIN, category, name, start_ns, 0, fields);
}

void recorder_end(uint64_t id, int64_t end_ns, const struct fields *fields)
{
    if (id)
        write_record(RECORD_END, 0, NULL, end_ns, id, fields);
}

void recorder_slice(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields)
{
    write_record(RECORD_SLICE, category, name, start_ns, (uint64_t)end_ns, fields);
}

void recorder_mark(enum category category, struct label *name, int64_t time_ns,
                   const struct fields *fields)
{
    write_record(RECORD_MARK, category, name, time_ns, 0, fields);
}

void recorder_name_thread(uint32_t thread, const char *name)
{
    struct fields fields = {0};

    fields_set(&fields, FIELD_THREAD, thread);
    write_record(RECORD_THREAD_NAME, 0, &(struct label){.text = name}, clock_now_ns(), 0, &fields);
}

void recorder_note(const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(args);
    write_record(RECORD_NOTE, 0, &(struct label){.text = text}, clock_now_ns(), 0, NULL);
}

struct label *recorder_intern(const char *text)
{
    size_t size = strnlen(text, RING_MAX_TEXT_BYTES);
    int saved_errno = errno;

    pthread_once(&shared.hooks, install_hooks);
    lock();
    struct map_slot *slot = map_insert(&shared.labels, hash_bytes(text, size));
    struct label *label = slot ? slot->pointer : NULL;

    if (slot && !label && (label = calloc(1, sizeof(*label) + size + 1))) {
        label->text = memcpy(label + 1, text, size);
        label->lasting = true;
        slot->pointer = label;
    }
    unlock();
    errno = saved_errno;
    return label;
}

void recorder_set_name(struct fields *fields, enum field field, struct label *label)
{
    uint32_t offset = label ? label_offset(label) : 0;

    if (offset)
        fields_set(fields, field, offset);
}

void recorder_count_lost(uint64_t events)
{
    struct ring_header *ring = borrow_ring();

    if (ring)
        atomic_fetch_add_explicit(&ring->lost, events, memory_order_relaxed);
}

void recorder_set_rank(int rank, int size)
{
    struct ring_header *ring = borrow_ring();

    if (ring) {
        atomic_store_explicit(&ring->rank, rank, memory_order_relaxed);
        atomic_store_explicit(&ring->size, size, memory_order_relaxed);
    }
}

bool recorder_wants(const char *source)
{
    const char *sources = getenv(RING_SOURCES_VARIABLE);
    return getenv(RING_DIRECTORY_VARIABLE) && (!sources || strstr(sources, source));
}
