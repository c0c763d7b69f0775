/* Runs a check in a child process, since a driver or a file system can crash or hang it. */
#ifndef AGENT_DOCTOR_ISOLATION_H
#define AGENT_DOCTOR_ISOLATION_H

#include "agent/doctor/check.h"

struct isolation {
    int pid; /* or -errno */
    int fd;
    int64_t limit_ns;
    int64_t deadline_ns;
};

struct isolation isolation_start(check *run, const struct checked_run *plan, int64_t limit_ns);

/* Waits for the finding. A child that gave none has failed, with `remedy` as the advice. */
struct check_result isolation_finish(const struct isolation *isolation, const char *remedy);

#endif
