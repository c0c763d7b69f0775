/* Notices a gpuagent that stands before mpirun or srun, where it does not reach the ranks. */
#ifndef AGENT_LAUNCH_MISPLACED_LAUNCHER_H
#define AGENT_LAUNCH_MISPLACED_LAUNCHER_H

/* If `command`, the end of gpuagent's `argv`, is such a launcher, warns and says what to type. */
void misplaced_launcher_check(char *const argv[], char *const command[]);

#endif
