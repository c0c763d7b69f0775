/* Sums up the steps of one process, from events that are about to be dropped.
 *
 * A step is an outermost range that is named like one. Until a process shows such a range, it is a
 * round of the collectives that repeat. Collectives that belong to no step yet stay as rows of
 * their own, so that a later log, or a reader, can go on from there. */
#ifndef STORE_TRIM_STEP_LOG_H
#define STORE_TRIM_STEP_LOG_H

#include "base/map.h"
#include "store/event.h"
#include "store/step_rows.h"

/* All zeroes is empty. */
struct step_log {
    Ct__StepKind kind; /* of the steps */
    step_rows steps, collectives;
    ARRAY(uint32_t) round; /* the signs of its collectives; empty until one has been found */
    size_t searched;       /* the last search for one looked at so many, and failed */
    bool has_kernels;      /* of NCCL, which time its operations better than its own reports */
};

/* Messages from step_rows_encode(). */
typedef ARRAY(Ct__StepRows *) step_messages;

void step_messages_clear(step_messages *messages);

/* Frees a map of logs that map_find_or_add() has made. */
void step_logs_clear(struct map *logs);

/* Takes up what an earlier log has written. */
int step_logs_add_rows(struct map *logs, const Ct__StepRows *message, struct error *err);

/* Takes any whole event, and passes over most. These and the rest are false when out of memory. */
bool step_logs_add_event(struct map *logs, uint64_t process, const struct event *event,
                         const char *name);

/* Whether that would use the event, or whether it is another part of an operation that it uses. */
bool step_log_covers(const struct event *event, const char *name);

/* Once all has been added, and before writing. With `is_whole`, the log has seen the process from
 * its start, so that it can look for rounds. */
bool step_log_finish(struct step_log *log, bool is_whole);

/* Moves the steps that no later event can change into `out`, if they are worth a message. */
bool step_log_write_final(struct step_log *log, uint64_t process, step_messages *out);

/* Adds all that the log holds to `out`. */
bool step_log_write(const struct step_log *log, uint64_t process, step_messages *out);

#endif
