/* gpuagent proper: runs one rank's command under the probe, and stays its parent. */
#ifndef AGENT_LAUNCH_LAUNCH_H
#define AGENT_LAUNCH_LAUNCH_H

#include "agent/ipc/rendezvous.h"
#include "agent/launch/injection.h"

/* Returns the command's wait status, or one that stands for why it could not be started. */
int launch_run(char *const command[], struct injection *injection, struct destination *destination);

/* Every rank usually has the same fault, which rank 0 alone should report. Before they report it,
 * the others wait here for the launcher to end them, or for a sign that rank 0 is fine. */
void launch_defer_to_rank_0(void);

/* Whether this run is expected to write destination->timeline. It is not if the user has named a
 * collector, or has left --out at its default beside a running collector's contact file. */
bool launch_writes_timeline(const struct destination *destination);

#endif
