/* The node agent: one process for each job on a node. It drains the rings into the spool for as
 * long as a command runs, sees the spool delivered, and removes every trace of itself. */
#ifndef AGENT_NODE_NODE_AGENT_H
#define AGENT_NODE_NODE_AGENT_H

/* `listener` is the socket in `directory` at which gpuagents join. Returns the exit status. */
int node_agent_run(const char *job, const char *directory, int listener);

#endif
