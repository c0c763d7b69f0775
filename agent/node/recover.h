/* Makes spools of what node agents have left that were killed together with their jobs. */
#ifndef AGENT_NODE_RECOVER_H
#define AGENT_NODE_RECOVER_H

/* For LEFTOVERS_ARGUMENT: changes nothing in `directory`. Returns the exit status. */
int recover_copy(const char *directory, const char *spool);

/* gpuagent --recover: moves these directories, or else all of this user's, into spools in the
 * working directory. Returns the exit status. */
int recover_all(char *const *directories, int count);

#endif
