/* The contact files through which agents find the collector of a single job: first one for any job,
 * and after the first greeting one for that job. The collector holds a lock on each, so that a node
 * which cannot reach it can tell that it is still alive. */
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
    bool is_local;    /* other hosts cannot reach it, so it takes no locks */
    bool is_optional; /* the nodes get the address anyway, so do not warn */

    bool has_job_file;
    struct contact_file_lock for_any, for_job;
};

/* Writes the file for any job. Warns if it cannot. */
void contact_files_offer(struct contact_files *files);

/* Writes the job's own file. Call it once the contact names a job, and periodically after that: a
 * later job of the same name overwrites the file, and this collector then writes a numbered one. */
void contact_files_keep_job_file(struct contact_files *files);

/* Removes the files, except those that another collector has overwritten. */
void contact_files_withdraw(struct contact_files *files);

#endif
