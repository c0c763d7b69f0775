/* The main job of gpuagent: runs one rank's command under the probe. It stays the command's parent,
 * forwards signals, reports to the node agent, and replaces that agent if it dies. */
#ifndef AGENT_LAUNCH_LAUNCH_H
#define AGENT_LAUNCH_LAUNCH_H

#include "agent/ipc/rendezvous.h"
#include "agent/launch/injection.h"

/* Runs the command to its end, and after a success waits for its events to be delivered. Returns
 * its wait status, or an equivalent one if it could not be started. If tracing cannot be set up,
 * the command runs untraced. */
int launch_run(char *const command[], struct injection *injection, struct destination *destination);

/* Call this before reporting an error that every rank probably has, so that only rank 0 prints it.
 * Other ranks wait here for up to 4 s, until the launcher kills them or a contact file shows that
 * rank 0 is fine. */
void launch_defer_to_rank_0(void);

/* Whether this run is expected to write destination->timeline. It is not if the user has named a
 * collector, or has left --out at its default beside a running collector's contact file. */
bool launch_writes_timeline(const struct destination *destination);

#endif
