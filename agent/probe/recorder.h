/* Writes events into this process's ring, which it creates at the first one.
 *
 * Any thread may call anything here. Recording takes no lock, allocates nothing and keeps errno,
 * except for a thread's first event and a label's first use. When the ring is full the event is
 * dropped and counted; one that begins while the process is paused (capture.h) is only dropped. A
 * forked child starts a ring of its own.
 *
 * Times are clock_now_ns(). `fields` may be NULL. An event belongs to the calling thread, unless
 * FIELD_THREAD names another or its category is GPU work, which needs FIELD_DEVICE and
 * FIELD_STREAM. */
#ifndef AGENT_PROBE_RECORDER_H
#define AGENT_PROBE_RECORDER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/fields.h"

/* The probe's symbols are hidden, but for those through which it is reached. */
#define PROBE_EXPORT __attribute__((visibility("default")))

/* For the commonest entries: all that they call is inlined, unless it is PROBE_APART. */
#define PROBE_HOT __attribute__((flatten))
#define PROBE_APART __attribute__((noinline))

/* The probe is loaded at start-up, so its few thread variables can use the fastest model. */
#define PROBE_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* An event's name. A lasting label is put into the ring's name table once, and must outlive the
 * process; any other is copied into each record. */
struct label {
    const char *text;
    bool lasting;
    _Atomic uint64_t cache; /* the recorder's; starts as 0 */
};

#define LABEL_LASTING(string)             \
    {                                     \
        .text = (string), .lasting = true \
    }

/* The one lasting label with this text, which is copied. Takes a lock. NULL when out of memory. */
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

/* Counts events that their source lost before they came here. */
void recorder_count_lost(uint64_t events);

/* For a source that knows better than the environment. */
void recorder_set_rank(int rank, int size);

/* Makes it if need be. NULL if there can be none. */
struct ring_header *recorder_borrow_ring(void);

/* Whether the process runs under gpuagent and `source` ("cuda", "nvtx" or "mpi") was asked for. */
bool recorder_wants(const char *source);

#endif
