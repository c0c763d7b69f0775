/* Tells which sockets belong to the job, from the links in /proc/PID/fd. It opens none of them. */
#ifndef AGENT_SAMPLE_JOB_SOCKETS_H
#define AGENT_SAMPLE_JOB_SOCKETS_H

#include "agent/sample/threads.h"
#include "base/map.h"

/* Adds, as keys, the inodes of the sockets that these processes and their descendants have open. */
void job_sockets_find(const struct job_pids *roots, struct map *inodes);

#endif
