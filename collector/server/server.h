/* The collector's server. It receives batches from agents, answers commands, and takes each of its
 * jobs from collecting to a written timeline.
 *
 * There are two modes, which differ in how they start, which job a node belongs to, and when a job
 * is over: single_job.h (`collector --out`) and multi_job.h (`collector serve`). A mode creates and
 * closes the jobs, and calls server_poll() in a loop on one thread. */
#ifndef COLLECTOR_SERVER_SERVER_H
#define COLLECTOR_SERVER_SERVER_H

#include "collector/job/job.h"
#include "collector/server/ping_server.h"

struct server_mode {
    /* Finds or creates the job for a greeting node, whose job name is known to be valid. The job
     * must be collecting. After -EBUSY the agent goes elsewhere for good; after other errors, such
     * as -EAGAIN, it tries again. */
    int (*route)(void *context, const Ct__Greeting *greeting, struct job **out, struct error *err);

    /* Decides whether a collecting job is over. If so, it sets the first group of job->finish. */
    enum job_verdict (*judge)(void *context, struct job *job);
};

/* Set the first group, and the contact's token before listening; the rest starts as zeroes. */
struct server {
    const struct server_mode *mode;
    void *context; /* for the mode's functions */
    const struct job_options *options;
    const struct retention *retention; /* lists the finished jobs on disk; NULL for a single job */

    struct contact contact;   /* how agents reach this server */
    struct endpoint local;    /* where it listens */
    ARRAY(struct job *) jobs; /* oldest first; the mode owns them */
    struct rpc_server *rpc;
    struct ping_server pings;
    bool was_pinged, warned_crowded;
};

/* Listens at `address`, and sets server->local and the contact's addresses. Port 0 means any. With
 * `may_move`, an address that this host lacks becomes every interface, and a port in use becomes a
 * free one. This starts threads, so call child_create() first. */
int server_listen(struct server *server, struct address address, bool may_move, struct error *err);

/* Handles calls for up to about 60 ms, and then advances every job. */
void server_poll(struct server *server);

/* Syncs the jobs that are still collecting, and waits briefly for the last acknowledgements to
 * leave. Their stores stay unsealed, for the next collector to resume. */
void server_stop(struct server *server);

/* Stops listening, if it does. Close the jobs and free `jobs.items` after this. */
void server_close(struct server *server);

#endif
