/* Learns how a process ended that is not our child. */
#ifndef BASE_PROCESS_EXIT_STATUS_H
#define BASE_PROCESS_EXIT_STATUS_H

#include <stdbool.h>
#include <stdint.h>

/* Equal in two processes for which a pid means the same; 0 if unknown. */
uint64_t process_pid_namespace(void);

/* A descriptor that stays with this process when its pid is reused, or -1. */
int process_watch(int pid);

enum process_state {
    PROCESS_UNKNOWN,
    PROCESS_RUNNING,
    PROCESS_ENDED, /* with *wait_status */
};

/* Until its parent has collected it, any kernel tells; afterwards, Linux 6.15 and later. */
enum process_state process_state(int pid, int watch, int *wait_status);

/* False once it has closed its files and waits for its parent. */
bool process_is_running(int pid);

#endif
