/* Registers a torchrun worker as soon as the probe is loaded. A worker has no gpuagent of its own
 * to report it, so it creates its ring at once, and counts as a rank even if it records nothing. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/probe/recorder.h"
#include "agent/probe/ring.h"

__attribute__((constructor)) static void announce_worker(void)
{
    /* torchrun makes each worker a session leader, which tells it from its own children. */
    if (!getenv("TORCHELASTIC_RUN_ID") || !getenv(RING_DIRECTORY_VARIABLE) ||
        getsid(0) != getpid() || !strcmp(program_invocation_short_name, "gpuagent"))
        return;
    KEEP_ERRNO;
    struct job_place place = job_place();

    if (place.rank >= 0)
        recorder_set_rank(place.rank, place.size);
}
