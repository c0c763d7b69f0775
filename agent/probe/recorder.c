#include "agent/probe/recorder.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/capture.h"
#include "agent/probe/ring_file.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/map.h"

/* An id is the thread's number above a count of its events. */
#define ID_COUNT_BITS 40

/* The last bytes of a chunk are for ends, so that a full ring leaves no finished call open. */
#define TAIL_BYTES 1024

/* Chunks that ended threads have left to new ones. */
#define SPARE_CHUNKS 64

#define PREFETCH_BYTES 256

#define ALWAYS_INLINE __attribute__((always_inline)) static inline

struct writer {
    char *next; /* where the next record goes */
    char *end;  /* of the room that needs no further thought; never before `next` */
    char *start;
    struct ring_chunk *chunk;
    uint64_t last_id;
    uint32_t thread; /* 0 until the thread's first event */
    bool inherited;  /* the chunk bears another thread's number, so each record names ours */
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
    _Atomic(struct ring_chunk *) spares[SPARE_CHUNKS];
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

static void forget_chunk(void)
{
    writer.chunk = NULL;
    writer.next = writer.end = writer.start = NULL;
    writer.inherited = false;
}

static void seal_chunk(void)
{
    /* Release: pairs with the agent's acquire, after which committed_bytes is final. */
    if (writer.chunk)
        atomic_store_explicit(&writer.chunk->state, CHUNK_SEALED, memory_order_release);
    forget_chunk();
}

static size_t room_bytes(void)
{
    return writer.chunk ? RING_CHUNK_BYTES - (size_t)(writer.next - writer.start) : 0;
}

/* A thread that lives for a few events would otherwise use up a whole chunk. */
static void leave_chunk_to_others(void)
{
    struct ring_header *ring = atomic_load_explicit(&shared.ring, memory_order_acquire);

    for (size_t i = 0;
         room_bytes() > RING_CHUNK_BYTES / 8 && i < SPARE_CHUNKS && i < ring->chunk_count / 4;
         i++) {
        struct ring_chunk *none = NULL;

        /* Release: pairs with inherit_chunk(). */
        if (atomic_compare_exchange_strong_explicit(&shared.spares[i], &none, writer.chunk,
                                                    memory_order_release, memory_order_relaxed))
            forget_chunk();
    }
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    leave_chunk_to_others();
    seal_chunk();
    /* A later destructor that records an event then registers this one again. */
    writer.thread = 0;
}

static void on_fork_in_child(void)
{
    writer = (struct writer){0};
    for (size_t i = 0; i < SPARE_CHUNKS; i++)
        atomic_store_explicit(&shared.spares[i], NULL, memory_order_relaxed);
    atomic_store_explicit(&shared.ring, NULL, memory_order_relaxed);
    shared.tried = false;
    shared.generation++;
    shared.names_used = 0;
    unlock();
}

static void on_exit_call(int status, void *unused)
{
    struct ring_header *ring = atomic_load_explicit(&shared.ring, memory_order_acquire);

    (void)unused;
    if (ring)
        atomic_store_explicit(&ring->exit_status, status & 0xff, memory_order_relaxed);
}

static void install_hooks(void)
{
    pthread_key_create(&shared.thread_exit, on_thread_exit);
    pthread_atfork(lock, unlock, on_fork_in_child);
    on_exit(on_exit_call, NULL);
}

__attribute__((destructor)) static void on_process_exit(void)
{
    struct ring_header *ring = atomic_load_explicit(&shared.ring, memory_order_acquire);

    if (ring)
        atomic_store_explicit(&ring->exited, 1, memory_order_relaxed);
}

PROBE_APART struct ring_header *recorder_borrow_ring(void)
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

static void write_into(struct ring_header *ring, struct ring_chunk *chunk)
{
    writer.chunk = chunk;
    writer.start = (char *)ring + ring_data_offset(ring->chunk_count, ring->names_bytes) +
                   (size_t)(chunk - ring_chunks(ring)) * RING_CHUNK_BYTES;
    writer.next =
        writer.start + atomic_load_explicit(&chunk->committed_bytes, memory_order_relaxed);
}

static void inherit_chunk(struct ring_header *ring)
{
    for (size_t i = 0; i < SPARE_CHUNKS && !writer.chunk; i++) {
        struct ring_chunk *chunk = atomic_load_explicit(&shared.spares[i], memory_order_relaxed);

        if (chunk &&
            (chunk = atomic_exchange_explicit(&shared.spares[i], NULL, memory_order_acquire)))
            write_into(ring, chunk);
    }
    writer.inherited = writer.chunk;
}

/* Takes the first free chunk, so that a job which the agent keeps up with touches few pages. */
static bool claim_chunk(struct ring_header *ring)
{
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
        seal_chunk();
        chunk->thread = writer.thread;
        chunk->claim = atomic_fetch_add_explicit(&ring->claims, 1, memory_order_relaxed);
        write_into(ring, chunk);
        return true;
    }
    return false;
}

static bool make_room(enum ring_record_kind kind, size_t size)
{
    struct ring_header *ring = recorder_borrow_ring();
    size_t wanted = size + (kind == RECORD_END ? 0 : TAIL_BYTES);

    if (!ring)
        return false;
    if (!writer.thread) {
        enrol_thread();
        inherit_chunk(ring);
    }
    if (room_bytes() >= wanted || claim_chunk(ring))
        return true;
    /* If every chunk is some thread's, only this frees one. */
    if (writer.chunk && atomic_load_explicit(&writer.chunk->taken, memory_order_relaxed) ==
                            ring_bookmark(writer.chunk, (uint32_t)(writer.next - writer.start)))
        seal_chunk();
    return false;
}

PROBE_APART static void count_lost(struct ring_header *ring, uint64_t events, int64_t time_ns)
{
    if (!ring)
        return;
    if (!atomic_load_explicit(&ring->lost_from_ns, memory_order_relaxed))
        atomic_store_explicit(&ring->lost_from_ns, time_ns, memory_order_relaxed);
    atomic_store_explicit(&ring->lost_until_ns, time_ns, memory_order_relaxed);
    /* Release: the agent that acquires the count has times that go with it. */
    atomic_fetch_add_explicit(&ring->lost, events, memory_order_release);
}

PROBE_APART static uint32_t store_label(struct label *label)
{
    struct ring_header *ring = recorder_borrow_ring();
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

/* A record, but for its fields. */
struct entry {
    enum ring_record_kind kind;
    enum category category;
    uint32_t name;
    uint32_t text_bytes;
    const char *text;
    int64_t time_ns;
    uint64_t second; /* the record's id or end; a RECORD_BEGIN gets a new id */
};

static inline size_t bytes_for(const struct entry *entry, size_t values)
{
    return sizeof(struct ring_record) + values * sizeof(int64_t) + ((entry->text_bytes + 7) & ~7u);
}

/* There must be room. Returns the record's id or end. */
ALWAYS_INLINE uint64_t put_record(const struct entry *entry, const struct fields *fields)
{
    struct ring_record *record = (struct ring_record *)writer.next;
    int64_t *values = (int64_t *)(record + 1), *end = fields ? fields_pack(fields, values) : values;
    uint64_t second = entry->kind == RECORD_BEGIN ? ++writer.last_id : entry->second;
    size_t size = bytes_for(entry, (size_t)(end - values));

    /* The agent has read these lines last, and the job's next atomic would wait for them. */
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

__attribute__((noinline, cold)) static uint64_t put_record_slowly(const struct entry *entry,
                                                                  const struct fields *fields)
{
    size_t values = fields ? (size_t)__builtin_popcountll(fields->present) : 0;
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
        count_lost(recorder_borrow_ring(), 1, entry->time_ns);
    }
    writer.end = writer.inherited || room_bytes() < TAIL_BYTES
                     ? writer.next
                     : writer.start + RING_CHUNK_BYTES - TAIL_BYTES;
    return id;
}

/* Returns what put_record() does, or 0 if the record is dropped. */
ALWAYS_INLINE uint64_t write_record(enum ring_record_kind kind, enum category category,
                                    struct label *label, int64_t time_ns, uint64_t second,
                                    const struct fields *fields)
{
    if (writer.busy) {
        count_lost(atomic_load_explicit(&shared.ring, memory_order_acquire), 1, time_ns);
        return 0;
    }
    set_busy(true);

    struct entry entry = {.kind = kind, .category = category, .time_ns = time_ns, .second = second};

    if (label && !(label->lasting && (entry.name = label_offset(label)))) {
        entry.text = label->text;
        entry.text_bytes = (uint32_t)strnlen(label->text, RING_MAX_TEXT_BYTES);
    }
    /* Counting the fields costs more than assuming all. */
    size_t most_bytes = bytes_for(&entry, fields && fields->present ? FIELD_COUNT : 0);

    if ((size_t)(writer.end - writer.next) >= most_bytes) {
        second = put_record(&entry, fields);
    } else {
        /* A copy, so that the original can stay in registers. */
        struct entry copy = entry;
        second = put_record_slowly(&copy, fields);
    }
    set_busy(false);
    return second;
}

uint64_t recorder_begin(enum category category, struct label *name, int64_t start_ns,
                        const struct fields *fields)
{
    if (!capture_admits(category, start_ns, fields))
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
    if (id)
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
    if (capture_admits(category, start_ns, fields))
        write_record(RECORD_SLICE, category, name, start_ns, (uint64_t)end_ns, fields);
}

void recorder_mark(enum category category, struct label *name, int64_t time_ns,
                   const struct fields *fields)
{
    if (capture_admits(category, time_ns, fields))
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

PROBE_APART void recorder_count_lost(uint64_t events)
{
    count_lost(recorder_borrow_ring(), events, clock_now_ns());
}

void recorder_set_rank(int rank, int size)
{
    struct ring_header *ring = recorder_borrow_ring();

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
