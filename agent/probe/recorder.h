/* The recorder: every source writes its events into the process's ring through these functions. The
 * ring is created at the first event. This header also has the macros that all sources use.
 *
 * Any thread may call any function. Recording allocates nothing and keeps errno. It takes a lock
 * and makes system calls only when the ring grows, at a thread's first event and at a label's first
 * use. When the ring is full, the event is dropped and counted as lost. An event that begins while
 * the process is paused (capture.h) is dropped without being counted. A child gets a ring of its
 * own, however it was forked, so never keep a pointer into the ring.
 *
 * Times come from clock_now_ns(). `fields` may be NULL. An event belongs to the calling thread,
 * unless FIELD_THREAD names another one, or it is GPU work, which must have FIELD_DEVICE and
 * FIELD_STREAM. */
#ifndef AGENT_PROBE_RECORDER_H
#define AGENT_PROBE_RECORDER_H

#include "agent/probe/labels.h"
#include "agent/probe/process_ring.h"
#include "base/error.h"
#include "base/model/fields.h"

/* Marks an entry point. All other symbols of the probe are hidden. */
#define PROBE_EXPORT __attribute__((visibility("default")))

/* PROBE_HOT marks the most frequent entry points: everything that they call is inlined into them,
 * except for the slow paths, which are marked PROBE_APART. */
#define PROBE_HOT __attribute__((flatten))
#define PROBE_APART __attribute__((noinline))

/* The probe is loaded at start-up, so its few thread-local variables can use the fastest TLS
 * model. */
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

/* Set by sandbox.c. It is never cleared, and children inherit it. */
extern atomic_bool recorder_turned_off;

/* Whether the process has entered a sandbox. If so, the probe must not read the clock, allocate or
 * make any system call. */
static inline bool recorder_is_off(void)
{
    return LOAD_RELAXED(recorder_turned_off);
}

static inline bool recorder_has_ring(void)
{
    return process_ring_current();
}

/* Whether a timed window (capture.h) may be open or about to open. Only the ring's header can rule
 * that out, so this is true as long as a ring may still be created. */
static inline bool recorder_may_be_armed(void)
{
    struct ring_header *ring = process_ring_current();

    if (ring)
        return LOAD_RELAXED(ring->armed);
    return LOAD_RELAXED(process_ring.create_at_ns) != INT64_MAX;
}

/* label_intern() with the quota that CUDA, NCCL and MPI share. */
struct label *recorder_intern(const char *text);

/* Sets a field whose value is a name (FIELDS_STORED_AS_NAMES) to a lasting label. Does nothing if
 * the label is NULL or the ring's name table is full. */
void recorder_set_name(struct fields *fields, enum field field, struct label *label);

/* Begins an event. Returns the id for recorder_end(), or 0 if the event was dropped. */
uint64_t recorder_begin(enum category category, struct label *name, int64_t start_ns,
                        const struct fields *fields);

/* Ends an event, from any thread, and adds `fields` to it. Does nothing for id 0. */
void recorder_end(uint64_t id, int64_t end_ns, const struct fields *fields);

/* Fast versions of those two for the most frequent event, a user's range without fields. They read
 * the clock themselves. */
uint64_t recorder_begin_range(const char *name);
void recorder_end_now(uint64_t id);

/* A slice is an event whose end is already known, and a mark is an instant. */
void recorder_slice(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields);
void recorder_mark(enum category category, struct label *name, int64_t time_ns,
                   const struct fields *fields);
void recorder_name_thread(uint32_t thread, const char *name);

/* Tells the user what is missing from the trace and why. The text travels in the ring, and appears
 * as a warning and in the report. */
void recorder_note(const char *format, ...) PRINTF_LIKE(1);

/* Records the exception that is ending the process, even while it is paused. */
void recorder_exception(const char *text);

/* Warns the user without needing a ring. The text goes to the node agent. Only if that cannot be
 * reached is it written to descriptor 2, and only if that is still the job's standard error. */
void recorder_warn(const char *format, ...) PRINTF_LIKE(1);

/* A recorder_note() that is made at most once for each call site. Relaxed: the flag guards no
 * data. */
#define NOTE_ONCE(...)                                                        \
    do {                                                                      \
        static atomic_flag noted = ATOMIC_FLAG_INIT;                          \
                                                                              \
        if (!atomic_flag_test_and_set_explicit(&noted, memory_order_relaxed)) \
            recorder_note(__VA_ARGS__);                                       \
    } while (0)

/* Counts events that a source lost before they reached the recorder. */
void recorder_count_lost(uint64_t events);

/* Overrides the rank and job size that the environment gave, for a source that knows better. */
void recorder_set_rank(int rank, int size);

/* Returns the ring, and creates it if needed. NULL if it cannot be created at present. */
struct ring_header *recorder_borrow_ring(void);

/* Whether the process runs under gpuagent, and --trace includes this source (a name from
 * sources.h). */
bool recorder_wants(const char *source);

#endif
