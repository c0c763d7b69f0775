/* The jobs of a collector that serves many: it opens a run for each that comes, resumes those that
 * an earlier collector left, and has their timelines written. */
#ifndef COLLECTOR_SERVER_JOB_TABLE_H
#define COLLECTOR_SERVER_JOB_TABLE_H

#include "collector/server/agent_rpc.h"
#include "collector/server/retention.h"

#define JOB_TABLE_MAX_JOBS 1024 /* that have not finished */

/* Set the first group, with the roster as the intake's context and roster_route() as its router. */
struct job_table {
    struct agent_rpc *intake;
    struct retention *archive;
    const struct run_options *options;
    int64_t measure_every_ns; /* 0 for never */

    bool is_refusing; /* it could not take the last new job, and has said so */
};

agent_rpc_router roster_route;

/* Begins to load each unsealed store of the directory. */
int job_table_resume(struct job_table *roster, struct error *err);

void job_table_tend(struct job_table *roster);

/* Makes all that has come durable. The stores stay unsealed, for the next collector. */
void job_table_secure(struct job_table *roster);

/* True if a job was being loaded or trimmed. Nothing may be freed then, but it is safe to end the
 * process. */
bool job_table_abandon_chores(struct job_table *roster);

/* After the intake has been closed. */
void job_table_close(struct job_table *roster);

#endif
