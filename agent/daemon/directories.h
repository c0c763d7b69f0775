/* Creates and checks the directory that the daemon shares with pods (its "home", --dir):
 *
 *     probe/       the probe and the Python hooks, which pods mount read-only
 *     pods/POD/    where one pod's processes create their rings; the pod mounts nothing else
 *     jobs/JOB/    the directory of that job's node agent, to which the rings are moved
 *     jobs/.alive  locked by the running daemon; holds the time of its last round */
#ifndef AGENT_DAEMON_DIRECTORIES_H
#define AGENT_DAEMON_DIRECTORIES_H

#include "base/file.h"

/* Any user can add files, but cannot list them or remove another user's. The kubelet gives a
 * subPath directory the mode of its volume, so the home has this mode too. */
#define DAEMON_POD_MODE 01733

struct daemon_dirs {
    struct path probe, pods, jobs;
    int alive;
};

/* Makes the directories, and fails if another user owns one or another daemon serves them. */
int daemon_dirs_open(struct daemon_dirs *home, const char *directory, struct error *err);

/* Copies the installed probe and Python hooks into probe/. A file that differs is replaced by a
 * rename, so processes that have the old one open or mapped are unaffected. */
int daemon_dirs_provide_probe(const struct daemon_dirs *home, struct error *err);

/* False once the home has been emptied or removed. */
bool daemon_dirs_is_whole(const struct daemon_dirs *home);

/* Writes the current time to jobs/.alive, as a heartbeat. */
void daemon_dirs_note_alive(const struct daemon_dirs *home);

/* The health check: fails unless a daemon serves the directory and has had a heartbeat in the last
 * 30 s. */
int daemon_dirs_check(const char *directory, struct error *err);

#endif
