/* Checks the files that a run needs: the probe library, shared memory for the rings, the spool and
 * the output. */
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/doctor/peers.h"
#include "agent/launch/launch.h"
#include "agent/probe/ring.h"
#include "base/model/shm_budget.h"
#include "base/text.h"
#include "store/file_names.h"

#define SHARED_MEMORY "/dev/shm"
#define SMALL_SPOOL_BYTES 100e6

struct check_result check_probe(const struct checked_run *plan)
{
    struct injection injection = {0};
    struct error err;

    (void)plan;
    if (injection_find_probe(&injection, &err) < 0)
        return check_result(VERDICT_FAILED, "%s", err.message);
    if (!dlopen(injection.probe.text, RTLD_NOW))
        return check_result(VERDICT_FAILED,
                            "cannot load the probe (%s); build clustertrace again on this system",
                            dlerror());
    return check_result(VERDICT_OK, "%s", injection.probe.text);
}

/* Infinite on a file system that has no size. */
static double free_bytes(const char *directory)
{
    struct statvfs space;

    if (statvfs(directory, &space) < 0 || !space.f_blocks)
        return __builtin_inf();
    return (double)space.f_bavail * (double)space.f_frsize;
}

struct check_result check_shared_memory(const struct checked_run *plan)
{
    int ranks = peers_local_place().size;
    double room = free_bytes(SHARED_MEMORY), ring = (double)plan->ring_bytes;
    /* A ring grows only while it leaves as much free as it uses, and an eighth is held in
     * reserve. */
    double share = 7.0 / 8 / SHM_BUDGET_DIVISOR / (ranks + 1), needed = ring / share;
    long long advice_mb = 2 * ((long long)needed >> 20);
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)plan->ring_bytes)
        return check_result(
            limit.rlim_cur < RING_MIN_BYTES ? VERDICT_FAILED : VERDICT_WARNING,
            "files are limited to %s, which is less than --ring-size; run `ulimit -f "
            "unlimited`",
            text_bytes((double)limit.rlim_cur).text);
    if (access(SHARED_MEMORY, W_OK | X_OK) < 0)
        return check_result(VERDICT_WARNING,
                            SHARED_MEMORY " cannot be written, so rings go to %s; run `sudo mount "
                                          "-t tmpfs shm " SHARED_MEMORY "`",
                            path_temporary_directory());
    if (room >= needed)
        return check_result(VERDICT_OK, "room for %d ring%s of %s", ranks, text_plural(ranks),
                            text_bytes(ring).text);

    bool none = room * share < (double)RING_MIN_BYTES;
    const char *effect = none ? "events will be lost" : "they will be smaller";
    return check_result(none ? VERDICT_FAILED : VERDICT_WARNING,
                        SHARED_MEMORY " has %s free, and full rings for %d rank%s need %s, so %s; "
                                      "run `sudo mount -o remount,size=%lldM " SHARED_MEMORY
                                      "`, or start the container with `--shm-size=%lldm`",
                        text_bytes(room).text, ranks, text_plural(ranks), text_bytes(needed).text,
                        effect, advice_mb, advice_mb);
}

struct check_result check_spool(const struct checked_run *plan)
{
    const char *directory = path_temporary_directory();
    double room = free_bytes(directory);

    (void)plan;
    if (access(directory, W_OK | X_OK) == 0 && room >= SMALL_SPOOL_BYTES)
        return check_result(VERDICT_OK, "%s", directory);
    return check_result(VERDICT_WARNING,
                        "%s %s, so events are lost if the collector is away for long; set TMPDIR "
                        "to a local directory with room",
                        directory, room < SMALL_SPOOL_BYTES ? "is nearly full" : "is not writable");
}

struct check_result check_output(const struct checked_run *plan)
{
    const char *timeline = path_shortened(plan->destination->timeline.text);
    struct error err;

    if (!launch_writes_timeline(plan->destination))
        return check_result(VERDICT_SKIPPED, "the collector writes it");
    if (job_place().rank > 0)
        return check_result(VERDICT_SKIPPED, "rank 0's host writes it");
    if (file_names_check_output(timeline, &err) < 0)
        return check_result(VERDICT_FAILED, "%s%s", err.message,
                            strchr(err.message, ';') ? "" : "; name another file with --out");
    return check_result(VERDICT_OK, "%s", timeline);
}
