/* Decides which events a process records. An event is recorded whole if it begins in a window.
 *
 * The process opens windows itself: at its start, unless it is to wait, and through the functions
 * here. Those that are given as times, by --delay or by the collector, are in the ring's header.
 * Any thread may call anything here. */
#ifndef AGENT_PROBE_CAPTURE_H
#define AGENT_PROBE_CAPTURE_H

#include "agent/probe/recorder.h"
#include "agent/probe/ring.h"
#include "base/model/capture_config.h"

/* For the inline functions. All is relaxed: an event at a window's edge may fall either way. */
extern struct capture_gate {
    atomic_bool selective;        /* otherwise the first window has never closed */
    atomic_bool open;             /* one of the process's own windows is */
    struct capture_config config; /* constant once the probe is loaded */
    bool initials[256];           /* likewise: of the names that can start the recording */
} capture_gate;

void capture_start(void);
void capture_stop(void);

/* Has readers leave out all that this process has begun so far. */
void capture_reset(void);

/* A step begins. Returns whether it is the last of those that --steps asks for. */
bool capture_step(int64_t number);

bool capture_is_on(void);

/* False if no event that begins now will be recorded. Far cheaper than reading the clock. */
static inline bool capture_may_be_on(void)
{
    return !recorder_is_off() && (LOAD_RELAXED(capture_gate.open) || recorder_may_be_armed());
}

/* The earliest time from this one on that lies in a window, or INT64_MAX. */
int64_t capture_first_recorded_ns(int64_t after_ns);

/* For a source that takes time to start: whether a window is open, or may open soon. */
bool capture_is_near(int64_t now_ns);

/* Has the function called when a window comes near by the process's own doing, on the thread that
 * does it. Those that are given as times come near unannounced. */
void capture_set_listener(void (*on_near)(void));

/* Whether one of those overlaps this time. If so, gives the part that does. */
bool capture_find_timed_window(int64_t after_ns, int64_t before_ns, int64_t *from_ns,
                               int64_t *until_ns);

/* The GPU runs behind the CPU, so the process's own windows also hold the work that was launched in
 * them. Correlation ids rise with time, so each CUDA call tells of the ids around its own. Calls
 * may be noted in any order. */
void capture_note_call(int64_t start_ns, int64_t correlation);

/* Whether it takes another call to tell if a window holds this work. Until then, it is admitted. */
bool capture_needs_call(int64_t start_ns, int64_t correlation);

bool capture_window_admits(enum category category, int64_t start_ns, const struct fields *fields);

/* Whether to record this event, which may have ended some time ago. */
static inline bool capture_admits(enum category category, int64_t start_ns,
                                  const struct fields *fields)
{
    return !LOAD_RELAXED(capture_gate.selective) ||
           capture_window_admits(category, start_ns, fields);
}

/* Whether an NVTX range of this name might start the recording. */
static inline bool capture_watches(const char *name)
{
    return capture_gate.initials[(uint8_t)*name];
}

/* Whether any might. */
static inline bool capture_watches_ranges(void)
{
    return capture_gate.config.by_steps || capture_gate.config.range[0];
}

/* Callers set this bit in the id of a range for which capture_enter_range() returned true. */
#define ENDS_CAPTURE (UINT64_C(1) << 63)

/* Before such a range is recorded; `domain` may be NULL. Returns whether to call
 * capture_leave_range() after its end. */
bool capture_enter_range(const char *name, const char *domain, struct fields *fields);
void capture_leave_range(void);

/* Sets the ring's gpu_delivered_ns, now or once there is a ring. */
void capture_set_gpu_delivered(int64_t delivered_ns);

/* Before a new ring is published. */
void capture_prepare_ring(struct ring_header *header);

#endif
