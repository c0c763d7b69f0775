/* Recognises torchrun, in any of its forms. It is not a rank but starts them, so the job's name and
 * layout have to be read from its options. */
#ifndef AGENT_LAUNCH_DETECT_TORCHRUN_H
#define AGENT_LAUNCH_DETECT_TORCHRUN_H

#include "agent/ipc/run_claim.h"

struct torchrun_job {
    char job[JOB_NAME_BYTES]; /* the same on all nodes */
    bool is_first;            /* true on at most one host, which starts the collector */
    bool one_node;
    struct run_claim claim;
};

/* Returns true if the command is torchrun, and fills in `out` from its options and the equivalent
 * PET_ variables. */
bool detect_torchrun(char *const command[], struct torchrun_job *out);

#endif
