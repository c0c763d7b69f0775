/* The directory that the daemon shares with pods:
 *
 *     probe/       the probe and the Python hooks, which pods mount read-only
 *     pods/POD/    where one pod's processes create their rings; all else that the pod mounts
 *     jobs/JOB/    the directory of that job's node agent, to which the rings are moved
 *     jobs/.alive  locked by the running daemon, and holding the time of its last round */
#ifndef AGENT_DAEMON_DIRECTORIES_H
#define AGENT_DAEMON_DIRECTORIES_H

#include "base/file.h"

/* Any user can add files, but not list them or remove another's. The kubelet gives the directory of
 * a subPath the mode of its volume, so the home has this mode too. */
#define DAEMON_POD_MODE 01733

struct daemon_dirs {
    struct path probe, pods, jobs;
    int alive;
};

/* Makes the directories, and fails if another user owns one or another daemon serves them. */
int daemon_dirs_open(struct daemon_dirs *home, const char *directory, struct error *err);

/* Copies the installed probe and hooks. A file that differs is replaced by a rename, so whoever has
 * the old one open or mapped keeps it as it is. */
int daemon_dirs_provide_probe(const struct daemon_dirs *home, struct error *err);

/* False once the home has been emptied or removed. */
bool daemon_dirs_is_whole(const struct daemon_dirs *home);

void daemon_dirs_note_alive(const struct daemon_dirs *home);

/* Fails unless a daemon serves the directory and has lately been alive. */
int daemon_dirs_check(const char *directory, struct error *err);

#endif
