/* Writes events into this process's ring, which it creates at the first one.
 *
 * Any thread may call anything here. Recording allocates nothing and keeps errno. It takes a lock
 * and makes system calls only while the ring grows, for a thread's first event and at a label's
 * first use. When the ring is full the event is dropped and counted; one that begins while the
 * process is paused (capture.h) is only dropped. A child starts a ring of its own, however it was
 * forked, so nobody may keep a pointer into the ring.
 *
 * Times are clock_now_ns(). `fields` may be NULL. An event belongs to the calling thread, unless
 * FIELD_THREAD names another or its category is GPU work, which needs FIELD_DEVICE and
 * FIELD_STREAM. */
#ifndef AGENT_PROBE_RECORDER_H
#define AGENT_PROBE_RECORDER_H

#include "agent/probe/labels.h"
#include "agent/probe/process_ring.h"
#include "base/error.h"
#include "base/model/fields.h"

/* The probe's symbols are hidden, but for those through which it is reached. */
#define PROBE_EXPORT __attribute__((visibility("default")))

/* For the commonest entries: all that they call is inlined, unless it is PROBE_APART. */
#define PROBE_HOT __attribute__((flatten))
#define PROBE_APART __attribute__((noinline))

/* The probe is loaded at start-up, so its few thread variables can use the fastest model. */
#define PROBE_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Declares `function` and exports it as `versioned`, a string such as "MPI_Send@VERSION". GCC's
 * link-time optimiser needs the attribute, which Clang lacks. */
#if __has_attribute(symver)
#define PROBE_EXPORT_AS(versioned, type, function) \
    PROBE_EXPORT __attribute__((symver(versioned))) type function
#else
#define PROBE_EXPORT_AS(versioned, type, function) \
    __asm__(".symver " #function ", " versioned);  \
    PROBE_EXPORT __attribute__((used)) type function
#endif

/* Atomic accesses that order nothing. ADD and EXCHANGE give the earlier value. */
#define LOAD_RELAXED(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define STORE_RELAXED(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)
#define ADD_RELAXED(atomic, value) atomic_fetch_add_explicit(&(atomic), value, memory_order_relaxed)
#define EXCHANGE_RELAXED(atomic, to) atomic_exchange_explicit(&(atomic), to, memory_order_relaxed)

static inline void recorder_restore_errno(const int *saved)
{
    errno = *saved;
}

/* Gives the job its errno back when the enclosing block ends. */
#define KEEP_ERRNO __attribute__((cleanup(recorder_restore_errno), unused)) int saved_errno = errno

/* For a file that keeps state in thread variables. Defines watch_thread(), after which
 * `on_thread_exit` runs when the calling thread ends. From the first such call on, `on_fork` runs
 * in every forked child, unless it is NULL. */
#define DEFINE_WATCH_THREAD(on_thread_exit, on_fork)      \
    static pthread_key_t thread_exit;                     \
    static void install_hooks(void)                       \
    {                                                     \
        void (*in_child)(void) = on_fork;                 \
        pthread_key_create(&thread_exit, on_thread_exit); \
        if (in_child)                                     \
            pthread_atfork(NULL, NULL, in_child);         \
    }                                                     \
    static void watch_thread(void)                        \
    {                                                     \
        static pthread_once_t once = PTHREAD_ONCE_INIT;   \
        pthread_once(&once, install_hooks);               \
        pthread_setspecific(thread_exit, &thread_exit);   \
    }

/* Set by sandbox.c, for good and for the children too. */
extern atomic_bool recorder_turned_off;

/* If so, nothing may read the clock, allocate or make a system call for the trace. */
static inline bool recorder_is_off(void)
{
    return LOAD_RELAXED(recorder_turned_off);
}

static inline bool recorder_has_ring(void)
{
    return process_ring_current();
}

/* Whether one of the ring's windows may be open or near. Only a ring can tell that none is. */
static inline bool recorder_may_be_armed(void)
{
    struct ring_header *ring = process_ring_current();

    if (ring)
        return LOAD_RELAXED(ring->armed);
    return LOAD_RELAXED(process_ring.create_at_ns) != INT64_MAX;
}

/* label_intern() with the quota that CUDA, NCCL and MPI share. */
struct label *recorder_intern(const char *text);

/* Sets a field of FIELDS_STORED_AS_NAMES to a lasting label; not if that is NULL or the name table
 * is full. */
void recorder_set_name(struct fields *fields, enum field field, struct label *label);

/* Returns the id for recorder_end(), or 0 if the event was dropped. */
uint64_t recorder_begin(enum category category, struct label *name, int64_t start_ns,
                        const struct fields *fields);

/* Any thread may end an event. Does nothing for id 0. */
void recorder_end(uint64_t id, int64_t end_ns, const struct fields *fields);

/* The same two for the commonest event: a user's range without fields, timed by these calls. */
uint64_t recorder_begin_range(const char *name);
void recorder_end_now(uint64_t id);

void recorder_slice(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields);
void recorder_mark(enum category category, struct label *name, int64_t time_ns,
                   const struct fields *fields);
void recorder_name_thread(uint32_t thread, const char *name);

/* Tells the user, as a warning and in the report, what is missing from the trace and why. */
void recorder_note(const char *format, ...) PRINTF_LIKE(1);

/* The same without a ring. It writes to descriptor 2 only if the node agent is out of reach, and
 * that is still the job's standard error. */
void recorder_warn(const char *format, ...) PRINTF_LIKE(1);

/* A recorder_note() that each place makes only once. Relaxed: the flag guards no data. */
#define NOTE_ONCE(...)                                                        \
    do {                                                                      \
        static atomic_flag noted = ATOMIC_FLAG_INIT;                          \
                                                                              \
        if (!atomic_flag_test_and_set_explicit(&noted, memory_order_relaxed)) \
            recorder_note(__VA_ARGS__);                                       \
    } while (0)

/* Counts events that their source lost before they came here. */
void recorder_count_lost(uint64_t events);

/* For a source that knows better than the environment. */
void recorder_set_rank(int rank, int size);

/* Makes it if need be. NULL if there can be none for now. */
struct ring_header *recorder_borrow_ring(void);

/* Whether the process runs under gpuagent and `source` ("cuda", "nvtx" or "mpi") was asked for. */
bool recorder_wants(const char *source);

#endif
