/* Finds new rings in the pods' directories and hands them to their jobs. A pod controls all that is
 * in its directory, so no link there is followed and nothing but a regular file is opened. */
#ifndef AGENT_DAEMON_PODS_H
#define AGENT_DAEMON_PODS_H

#include "agent/daemon/jobs.h"
#include "base/map.h"

/* Fill in the first three; the rest starts as zeroes. */
struct daemon_pods {
    const char *directory;
    struct daemon_jobs *jobs;
    int64_t forget_ns; /* a pod's directory is removed once nothing has changed it for this long */
    int changes;       /* readable when daemon_pods_serve() has work; -1 without inotify */
    struct map known;  /* by the hash of the name */
    int64_t swept_ns;
};

void daemon_pods_start(struct daemon_pods *pods);
void daemon_pods_free(struct daemon_pods *pods);

/* Looks into the directories that have changed, and now and then into all. */
void daemon_pods_serve(struct daemon_pods *pods);

/* Looks into all now. */
void daemon_pods_sweep(struct daemon_pods *pods);

#endif
