/* A launcher's worker has no gpuagent to announce it, so it makes its ring at once: it is a rank
 * even if it records nothing. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/probe/recorder.h"
#include "agent/probe/ring.h"

__attribute__((constructor)) static void announce_worker(void)
{
    /* torchrun gives each worker a session of its own. */
    if (!getenv("TORCHELASTIC_RUN_ID") || !getenv(RING_DIRECTORY_VARIABLE) ||
        getsid(0) != getpid() || !strcmp(program_invocation_short_name, "gpuagent"))
        return;
    KEEP_ERRNO;
    struct job_place place = job_place();

    if (place.rank >= 0)
        recorder_set_rank(place.rank, place.size);
}
