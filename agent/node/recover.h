/* Recovers the events of a job that was killed together with its node agent, by converting the
 * directory that the agent left in shared memory into a spool. */
#ifndef AGENT_NODE_RECOVER_H
#define AGENT_NODE_RECOVER_H

/* Implements ORPHAN_RINGS_ARGUMENT: copies the events into the empty directory `spool`, and changes
 * nothing in `directory`. Returns the exit status. */
int recover_copy(const char *directory, const char *spool);

/* gpuagent --recover: converts these directories, or with none all of this user's, into spools in
 * the working directory, and removes them. Returns the exit status. */
int recover_all(char *const *directories, int count);

#endif
