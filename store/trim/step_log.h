/* Summarises each process's steps, from events that trimming is about to drop. Not thread-safe.
 *
 * A step is an outermost range that is named like one (step_name.h). Until a process has such a
 * range, a step is one round of its repeating sequence of collectives. Collectives that belong to
 * no step yet are kept as rows of their own, so that a later trim, or a reader, can continue from
 * there. */
#ifndef STORE_TRIM_STEP_LOG_H
#define STORE_TRIM_STEP_LOG_H

#include "base/map.h"
#include "store/event.h"
#include "store/step_rows.h"

/* The log of one process. Logs are kept in a map by process id, which starts as all zeroes. */
struct step_log {
    Ct__StepKind kind; /* how the steps were recognised */
    step_rows steps, collectives;
    ARRAY(uint32_t) round; /* the signatures of one round; empty until one is found */
    size_t searched;       /* how many collectives the last, failed search covered */
    bool has_kernels;      /* NCCL kernels were seen; they give better times than its reports */
};

/* Messages from step_rows_encode(). */
typedef ARRAY(Ct__StepRows *) step_messages;

void step_messages_clear(step_messages *messages);

/* Frees the logs and their map. */
void step_logs_clear(struct map *logs);

/* Adds the rows that an earlier log has written. */
int step_logs_add_rows(struct map *logs, const Ct__StepRows *message, struct error *err);

/* Adds an event for which step_log_covers() is true. This and the functions that finish and write a
 * log return false when out of memory. */
bool step_logs_add_event(struct map *logs, uint64_t process, const struct event *event,
                         const char *name);

/* Whether the summaries replace this event: it is a complete step or collective, or another part of
 * an NCCL operation. */
bool step_log_covers(const struct event *event, const char *name);

/* Call after adding everything, and before writing. `is_whole` says that the log covers the process
 * from its start, which is needed to look for rounds. */
bool step_log_finish(struct step_log *log, bool is_whole);

/* Moves the steps that no later event can change into `out`, if there are enough for a message. */
bool step_log_write_final(struct step_log *log, uint64_t process, step_messages *out);

/* Appends everything that the log holds to `out`. */
bool step_log_write(const struct step_log *log, uint64_t process, step_messages *out);

#endif
