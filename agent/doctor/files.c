/* The files that a run reads and writes. */
#include <dlfcn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/doctor/peers.h"
#include "agent/launch/injection.h"
#include "agent/probe/ring.h"
#include "base/model/shm_budget.h"
#include "base/text.h"
#include "store/file_names.h"

#define SHARED_MEMORY "/dev/shm"
#define SMALL_SPOOL_BYTES 100e6

struct finding check_probe(const struct exam *exam)
{
    struct injection injection = {0};
    struct error err;

    (void)exam;
    if (injection_find_probe(&injection, &err) < 0)
        return finding_make(VERDICT_FAILED, "%s", err.message);
    if (!dlopen(injection.probe.text, RTLD_NOW))
        return finding_make(VERDICT_FAILED,
                            "cannot load the probe (%s); build clustertrace again on this system",
                            dlerror());
    return finding_make(VERDICT_OK, "%s", injection.probe.text);
}

/* Infinite on a file system that has no size. */
static double free_bytes(const char *directory)
{
    struct statvfs space;

    if (statvfs(directory, &space) < 0 || !space.f_blocks)
        return __builtin_inf();
    return (double)space.f_bavail * (double)space.f_frsize;
}

struct finding check_shared_memory(const struct exam *exam)
{
    int ranks = peers_local_place().size;
    double room = free_bytes(SHARED_MEMORY), ring = (double)exam->ring_bytes;
    /* The last ring to fill leaves as much free as it has, and an eighth is held in reserve. */
    double share = 7.0 / 8 / SHM_BUDGET_DIVISOR / (ranks + 1), needed = ring / share;
    long long advice_mb = 2 * ((long long)needed >> 20);
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)exam->ring_bytes)
        return finding_make(limit.rlim_cur < RING_MIN_BYTES ? VERDICT_FAILED : VERDICT_WARNING,
                            "files are limited to %s, which is less than a ring; run `ulimit -f "
                            "unlimited`",
                            text_bytes((double)limit.rlim_cur).text);
    if (access(SHARED_MEMORY, W_OK | X_OK) < 0)
        return finding_make(VERDICT_WARNING,
                            SHARED_MEMORY " cannot be written, so rings go to %s; run `sudo mount "
                                          "-t tmpfs shm " SHARED_MEMORY "`",
                            path_temporary_directory());
    if (room >= needed)
        return finding_make(VERDICT_OK, "room for %d ring%s of %s", ranks, text_plural(ranks),
                            text_bytes(ring).text);

    bool none = room * share < (double)RING_MIN_BYTES;
    return finding_make(none ? VERDICT_FAILED : VERDICT_WARNING,
                        SHARED_MEMORY " has %s free, and full rings for %d rank%s need %s, so %s; "
                                      "run `sudo mount -o remount,size=%lldM " SHARED_MEMORY
                                      "`, or start the container with `--shm-size=%lldm`",
                        text_bytes(room).text, ranks, text_plural(ranks), text_bytes(needed).text,
                        none ? "events will be lost" : "they will be smaller", advice_mb,
                        advice_mb);
}

struct finding check_spool(const struct exam *exam)
{
    const char *directory = path_temporary_directory();
    double room = free_bytes(directory);

    (void)exam;
    if (access(directory, W_OK | X_OK) == 0 && room >= SMALL_SPOOL_BYTES)
        return finding_make(VERDICT_OK, "%s", directory);
    return finding_make(VERDICT_WARNING,
                        "%s %s, so events are lost if the collector is away for long; set TMPDIR "
                        "to a local directory with room",
                        directory, room < SMALL_SPOOL_BYTES ? "is nearly full" : "is not writable");
}

struct finding check_output(const struct exam *exam)
{
    const char *timeline = path_shortened(exam->destination->timeline.text);
    struct error err;

    if (exam->destination->given.addresses[0] ||
        (!strcmp(timeline, DEFAULT_TIMELINE) && file_exists(CONTACT_FILE)))
        return finding_make(VERDICT_SKIPPED, "the collector writes it");
    if (job_place().rank > 0)
        return finding_make(VERDICT_SKIPPED, "rank 0's host writes it");
    if (file_names_check_output(timeline, &err) < 0)
        return finding_make(VERDICT_FAILED, "%s%s", err.message,
                            strchr(err.message, ';') ? "" : "; name another file with --out");
    return finding_make(VERDICT_OK, "%s", timeline);
}
