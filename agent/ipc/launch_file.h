/* A gpuagent's latest report, in a file beside the rings, for a node agent that takes over from a
 * killed one. The gpuagent holds a lock on it while it lives, and the node agent removes it. */
#ifndef AGENT_IPC_LAUNCH_FILE_H
#define AGENT_IPC_LAUNCH_FILE_H

#include "agent/ipc/rendezvous.h"

#define LAUNCH_FILE_SUFFIX ".launch"

struct path launch_file_path(const char *directory, uint64_t launch);

/* Returns the descriptor that holds the lock, or -1. */
int launch_file_create(const char *directory, uint64_t launch);
void launch_file_write(int fd, const struct launch_report *report);

/* Fills in the report's first part. One whose gpuagent has gone has ended, by SIGKILL if it does
 * not say how. */
bool launch_file_read(const char *path, struct launch_report *report);

#endif
