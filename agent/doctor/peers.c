#include "agent/doctor/peers.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/doctor/isolation.h"
#include "base/array.h"
#include "base/log.h"
#include "base/text.h"

/* In the order of base/model/job_identity.c. Slurm's sizes read like "8(x3),4", and the first is
 * the largest. */
static const struct local_rank_variables {
    const char *local_rank, *local_size;
} launchers[] = {
    {"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
};

static int number(const char *variable, int least)
{
    const char *text = getenv(variable);
    long value = text ? strtol(text, NULL, 10) : least;

    return (int)CLAMP(value, least, JOB_MAX_RANKS);
}

struct job_place peers_local_place(void)
{
    for (size_t i = 0; i < ARRAY_LEN(launchers); i++) {
        if (getenv(launchers[i].local_rank))
            return (struct job_place){.rank = number(launchers[i].local_rank, 0),
                                      .size = number(launchers[i].local_size, 1)};
    }
    return (struct job_place){.size = 1};
}

/* A barrier of all ranks. PMIx uses the launcher's own connections, so it works even if MPI or the
 * network is at fault. With no arguments, these calls need none of its types. */
static struct check_result run_barrier(const struct checked_run *plan)
{
    void *library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);

    (void)plan;
    if (!library)
        return (struct check_result){.verdict = VERDICT_SKIPPED};
    int (*init)(void *, void *, size_t) = dlsym(library, "PMIx_Init");
    int (*fence)(void *, size_t, void *, size_t) = dlsym(library, "PMIx_Fence");
    int (*finalize)(void *, size_t) = dlsym(library, "PMIx_Finalize");

    if (!init || !fence || !finalize || init(NULL, NULL, 0) != 0)
        return (struct check_result){.verdict = VERDICT_SKIPPED};
    bool met = fence(NULL, 0, NULL, 0) == 0;

    finalize(NULL, 0);
    return (struct check_result){.verdict = met ? VERDICT_OK : VERDICT_FAILED};
}

static bool passed_barrier(const struct checked_run *plan, int64_t deadline_ns)
{
    /* A rank can join PMIx only once, so inside a script this would break the next command's
     * MPI_Init. Only a process that the launcher started directly leads its process group. */
    if (!getenv("PMIX_NAMESPACE") || getpgrp() != getpid())
        return false;
    struct isolation barrier = isolation_start(run_barrier, plan, deadline_ns - clock_now_ns());

    return isolation_finish(&barrier, "").verdict == VERDICT_OK;
}

void peers_await(const struct checked_run *plan, bool failed, int64_t deadline_ns)
{
    if (job_place().one_node || passed_barrier(plan, deadline_ns))
        return;
    int64_t left_ns = deadline_ns - clock_now_ns();

    if (!failed || left_ns <= 0)
        return;
    log_progress("waiting %s, so that the launcher does not end the other hosts' checks",
                 text_duration((double)left_ns).text);
    clock_sleep_ns(left_ns);
}
