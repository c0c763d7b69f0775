/* Watches the pods' directories for new rings, and hands each to its job. A pod controls everything
 * in its directory, so links there are never followed, and only regular files are opened.
 * Single-threaded. */
#ifndef AGENT_DAEMON_PODS_H
#define AGENT_DAEMON_PODS_H

#include "agent/daemon/jobs.h"
#include "base/map.h"

/* Fill in the first three members; the rest start as zeroes. */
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

/* Scans the directories that have changed, and all of them once a second. */
void daemon_pods_serve(struct daemon_pods *pods);

/* Scans all directories now. */
void daemon_pods_sweep(struct daemon_pods *pods);

#endif
