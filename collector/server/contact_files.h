/* The contact files of a collector that serves one job: one for any job, and then one for its own.
 * It holds a lock on each, so that a node which cannot reach it knows that it lives. */
#ifndef COLLECTOR_SERVER_CONTACT_FILES_H
#define COLLECTOR_SERVER_CONTACT_FILES_H

#include "collector/output/output_files.h"

struct contact_file_lock {
    bool is_open;
    int fd;
};

/* Set the first group; the rest starts as zeroes. */
struct contact_files {
    const struct contact *contact;
    const struct outputs *outputs;
    const char *directory;
    bool is_local;    /* other hosts cannot reach it, and need not wait for it */
    bool is_optional; /* the nodes are told the address anyway */

    bool has_job_file;
    struct contact_file_lock for_any, for_job;
};

void contact_files_offer(struct contact_files *files);

/* Once the contact names a job, and from time to time after that: a later job of the same name
 * takes the job's file, and this one then takes another. */
void contact_files_keep_job_file(struct contact_files *files);

/* Removes the files that are still this collector's. */
void contact_files_withdraw(struct contact_files *files);

#endif
