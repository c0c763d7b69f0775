/* A file beside the rings that holds a gpuagent's latest report, so that a new node agent can take
 * over from one that was killed. The gpuagent keeps it locked while it lives, and the node agent
 * removes it. */
#ifndef AGENT_IPC_LAUNCH_FILE_H
#define AGENT_IPC_LAUNCH_FILE_H

#include "agent/ipc/rendezvous.h"

#define LAUNCH_FILE_SUFFIX ".launch"

struct path launch_file_path(const char *directory, uint64_t launch);

/* Creates and locks the file. Returns the descriptor that holds the lock, or -1. */
int launch_file_create(const char *directory, uint64_t launch);
void launch_file_write(int fd, const struct launch_report *report);

/* Reads the report's members before `is_daemon`. If the gpuagent has died without reporting an end,
 * the report says that SIGKILL ended it. False if the file is missing or damaged. */
bool launch_file_read(const char *path, struct launch_report *report);

#endif
