/* The jobs of `collector serve`. It routes each node to a run of its job, creates a run when none
 * fits, resumes those that an earlier collector left, and frees finished ones after a while. The
 * jobs are in the server's list, and all calls belong to the server's thread. */
#ifndef COLLECTOR_SERVER_JOB_TABLE_H
#define COLLECTOR_SERVER_JOB_TABLE_H

#include "collector/server/retention.h"
#include "collector/server/server.h"

#define JOB_TABLE_MAX_JOBS 1024 /* that have not finished */

/* Set the first two. */
struct job_table {
    struct server *server;
    struct retention *retention;

    bool is_refusing; /* it could not take the last new job, and has warned of that */
};

/* The server's mode. Its context is the table. */
extern const struct server_mode job_table_mode;

/* Starts to load each unsealed store in the directory, on a thread of its own. */
int job_table_resume(struct job_table *table, struct error *err);

/* Whether it has JOB_TABLE_MAX_JOBS unfinished jobs, so that a new one has to wait. */
bool job_table_is_full(const struct job_table *table);

/* Call it after each server_poll(). Takes in loaded jobs, and frees those no longer needed. */
void job_table_poll(struct job_table *table);

/* Detaches the threads that load or trim a store, and returns whether there were any. If so,
 * nothing may be freed any more, but it is safe to end the process. */
bool job_table_abandon_threads(struct job_table *table);

/* Frees every job. Call it after server_close(). */
void job_table_close(struct job_table *table);

#endif
