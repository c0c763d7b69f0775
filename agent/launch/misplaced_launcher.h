/* Detects `gpuagent mpirun ...` and `gpuagent srun ...`. In that order, gpuagent does not reach the
 * ranks. */
#ifndef AGENT_LAUNCH_MISPLACED_LAUNCHER_H
#define AGENT_LAUNCH_MISPLACED_LAUNCHER_H

/* If `command`, which is the tail of gpuagent's `argv`, is such a launcher, prints a warning with
 * the corrected command line. */
void misplaced_launcher_check(char *const argv[], char *const command[]);

#endif
