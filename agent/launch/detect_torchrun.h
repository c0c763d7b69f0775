/* Recognises a command that only starts the ranks: torchrun, in any of its forms. */
#ifndef AGENT_LAUNCH_DETECT_TORCHRUN_H
#define AGENT_LAUNCH_DETECT_TORCHRUN_H

#include "agent/ipc/run_claim.h"

struct torchrun_job {
    char job[JOB_NAME_BYTES]; /* the same on all nodes */
    bool is_first;            /* true on at most one host, which is to start the collector */
    bool one_node;
    struct run_claim claim;
};

/* Reads the command's options, and the PET_ variables that stand for them. */
bool detect_torchrun(char *const command[], struct torchrun_job *out);

#endif
