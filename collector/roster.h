/* The jobs of a collector that serves many: it opens a run for each that comes, resumes those that
 * an earlier collector left, and has their timelines written. */
#ifndef COLLECTOR_ROSTER_H
#define COLLECTOR_ROSTER_H

#include "collector/archive.h"
#include "collector/intake.h"

#define ROSTER_MAX_JOBS 1024 /* that have not finished */

/* Set the first group, with the roster as the intake's context and roster_route() as its router. */
struct roster {
    struct intake *intake;
    struct archive *archive;
    const struct run_options *options;
    int64_t measure_every_ns; /* 0 for never */

    bool is_refusing; /* it could not take the last new job, and has said so */
};

intake_router roster_route;

/* Begins to load each unsealed store of the directory. */
int roster_resume(struct roster *roster, struct error *err);

void roster_tend(struct roster *roster);

/* Makes all that has come durable. The stores stay unsealed, for the next collector. */
void roster_secure(struct roster *roster);

/* True if a job was being loaded or trimmed. Nothing may be freed then, but it is safe to end the
 * process. */
bool roster_abandon_chores(struct roster *roster);

/* After the intake has been closed. */
void roster_close(struct roster *roster);

#endif
