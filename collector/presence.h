/* The contact files of a collector that serves one job: one for any job, and then one for its own.
 * It holds a lock on each, so that a node which cannot reach it knows that it lives. */
#ifndef COLLECTOR_PRESENCE_H
#define COLLECTOR_PRESENCE_H

#include "collector/outputs.h"

struct held_file {
    bool is_open;
    int fd;
};

/* Set the first group; the rest starts as zeroes. */
struct presence {
    const struct contact *contact;
    const struct outputs *outputs;
    const char *directory;
    bool is_local;    /* other hosts cannot reach it, and need not wait for it */
    bool is_optional; /* the nodes are told the address anyway */

    bool has_job_file;
    struct held_file for_any, for_job;
};

void presence_offer(struct presence *presence);

/* Once the contact names a job, and from time to time after that: a later job of the same name
 * takes the job's file, and this one then takes another. */
void presence_keep_job_file(struct presence *presence);

/* Removes the files that are still this collector's. */
void presence_withdraw(struct presence *presence);

#endif
