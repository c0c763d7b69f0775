/* The node agent: one background process for each job on each node, which the job's first gpuagent
 * there starts. It drains the rings into the spool while any command runs, waits until the
 * collector has the spool, and then removes its files and exits. */
#ifndef AGENT_NODE_NODE_AGENT_H
#define AGENT_NODE_NODE_AGENT_H

/* The agent's main loop. `directory` holds the rings, and `listener` is the socket to which
 * gpuagents connect. Returns the exit status. */
int node_agent_run(const char *job, const char *directory, int listener);

#endif
