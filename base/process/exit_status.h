/* Finds out whether, and how, a process that is not our child has ended. Thread-safe. */
#ifndef BASE_PROCESS_EXIT_STATUS_H
#define BASE_PROCESS_EXIT_STATUS_H

#include <stdbool.h>
#include <stdint.h>

/* Identifies our PID namespace, or returns 0 if unknown. Two processes with the same value see the
 * same pids. */
uint64_t process_pid_namespace(void);

/* Returns a pidfd, which becomes readable when the process ends and is immune to pid reuse; or -1.
 * The caller closes it. */
int process_watch(int pid);

enum process_state {
    PROCESS_UNKNOWN,
    PROCESS_RUNNING,
    PROCESS_ENDED, /* *wait_status says how */
};

/* Looks up a process. `watch` is from process_watch(), or -1. Any kernel gives the status of a
 * zombie; once its parent has reaped it, only Linux 6.15 and later do. */
enum process_state process_state(int pid, int watch, int *wait_status);

/* False once the process is a zombie, and so has closed its files, or is gone. */
bool process_is_running(int pid);

#endif
