/* Runs a check in a child process with a time limit, since a faulty driver or file system can crash
 * or hang it. */
#ifndef AGENT_DOCTOR_ISOLATION_H
#define AGENT_DOCTOR_ISOLATION_H

#include "agent/doctor/check.h"

struct isolation {
    int pid; /* or -errno */
    int fd;
    int64_t limit_ns;
    int64_t deadline_ns;
};

/* Forks and runs the check. A failure to start is reported by isolation_finish(). */
struct isolation isolation_start(check *run, const struct checked_run *plan, int64_t limit_ns);

/* Waits for the result, and kills the child. If it crashed or timed out, the result is a failure
 * with `remedy` as its advice. */
struct check_result isolation_finish(const struct isolation *isolation, const char *remedy);

#endif
