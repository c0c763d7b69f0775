/* Notices a gpuagent that stands before mpirun or srun, where it does not reach the ranks. */
#ifndef AGENT_LAUNCHER_ORDER_H
#define AGENT_LAUNCHER_ORDER_H

/* If `command`, the end of gpuagent's `argv`, is such a launcher, warns and says what to type. */
void launcher_order_check(char *const argv[], char *const command[]);

#endif
