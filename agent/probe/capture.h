/* Capture windows: the spans of time during which a process records. An event is recorded in full
 * if it begins inside a window, and is dropped otherwise.
 *
 * There are two kinds. The process opens and closes its "own" windows through the functions here:
 * at start-up unless it is paused, and for clustertrace_start(), --steps or --capture-range.
 * "Timed" windows are fixed in advance, by --delay and --duration or by the collector, and are
 * stored in the ring's header.
 *
 * Any thread may call any function here. */
#ifndef AGENT_PROBE_CAPTURE_H
#define AGENT_PROBE_CAPTURE_H

#include "agent/probe/recorder.h"
#include "agent/probe/ring.h"
#include "base/model/capture_config.h"

/* State that the inline functions read. All accesses are relaxed, so an event at the very edge of a
 * window may or may not be recorded. */
extern struct capture_gate {
    atomic_bool selective;        /* false while the process has recorded without a pause */
    atomic_bool open;             /* one of the process's own windows is open */
    struct capture_config config; /* constant once the probe is loaded */
    /* First bytes of range names that can open a window; constant too. */
    bool initials[256];
} capture_gate;

/* These open and close one of the process's own windows. */
void capture_start(void);
void capture_stop(void);

/* Makes readers discard every event that this process has begun so far. */
void capture_reset(void);

/* Reports that a step begins, which may open or close the window of --steps. Returns whether it is
 * the last step that --steps asks for. */
bool capture_step(int64_t number);

/* Whether --steps has met a range of the program's that is named like a step. */
bool capture_has_step_ranges(void);

/* Whether an event that begins now would be recorded. */
bool capture_is_on(void);

/* A quick test before an event: false if nothing that begins now will be recorded. Far cheaper than
 * reading the clock. */
static inline bool capture_may_be_on(void)
{
    return !recorder_is_off() && (LOAD_RELAXED(capture_gate.open) || recorder_may_be_armed());
}

/* The earliest time at or after `after_ns` that lies in a window, or INT64_MAX if there is none. */
int64_t capture_first_recorded_ns(int64_t after_ns);

/* When the capture that holds this time began, or 0 if there is none. Recording from the start of
 * the process without a pause is no capture. */
int64_t capture_opened_ns(int64_t time_ns);

/* Whether a window is open or about to open. For a source that needs time to start, as CUPTI
 * does. */
bool capture_is_near(int64_t now_ns);

/* Registers a function to call when the process opens a window, or is one step away from doing so.
 * It runs on the thread that caused this. It is not called for timed windows: poll
 * capture_is_near() for those. */
void capture_set_listener(void (*on_near)(void));

/* Whether a timed window overlaps the time from `after_ns` to `before_ns`. If so, sets the
 * overlap. */
bool capture_find_timed_window(int64_t after_ns, int64_t before_ns, int64_t *from_ns,
                               int64_t *until_ns);

/* Reports a CUDA API call. The GPU runs behind the CPU, so the process's own windows also include
 * the GPU work that was launched inside them, even if it ran later. Correlation ids rise with time,
 * so each call also shows on which side of a window's edge the ids near its own lie. Calls may be
 * reported in any order. */
void capture_note_call(int64_t start_ns, int64_t correlation);

/* Whether the calls reported so far leave it open if this GPU work was launched inside a window.
 * While that is so, capture_admits() accepts the work. */
bool capture_needs_call(int64_t start_ns, int64_t correlation);

/* The slow path of capture_admits(). */
bool capture_window_admits(enum category category, int64_t start_ns, const struct fields *fields);

/* Whether to record an event that began at `start_ns`. It may have ended some time ago. */
static inline bool capture_admits(enum category category, int64_t start_ns,
                                  const struct fields *fields)
{
    return !LOAD_RELAXED(capture_gate.selective) ||
           capture_window_admits(category, start_ns, fields);
}

/* A quick test, by its first byte, of whether a range with this name might open a window. */
static inline bool capture_watches(const char *name)
{
    return capture_gate.initials[(uint8_t)*name];
}

/* Whether any range might open a window. */
static inline bool capture_watches_ranges(void)
{
    return capture_gate.config.by_steps || capture_gate.config.range[0];
}

/* Callers set this bit in the id of a range for which capture_enter_range() returned true. */
#define ENDS_CAPTURE (UINT64_C(1) << 63)

/* Call before recording a range that might open a window. `domain` may be NULL. Returns true if the
 * caller must call capture_leave_range() when the range ends. */
bool capture_enter_range(const char *name, const char *domain, struct fields *fields);
void capture_leave_range(void);

/* Sets gpu_delivered_ns in the ring's header, or remembers the value until there is a ring. */
void capture_set_gpu_delivered(int64_t delivered_ns);

/* Fills in the capture settings of a new ring, before the agent can see it. */
void capture_prepare_ring(struct ring_header *header);

#endif
