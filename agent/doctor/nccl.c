/* Checks that NCCL's version and settings let the probe's profiler plugin record its operations. */
#include <dlfcn.h>

#include "agent/doctor/program.h"
#include "agent/launch/injection.h"

#define UPGRADE "install NCCL 2.27 or later, as with `pip install -U nvidia-nccl-cu12` (or -cu13)"

/* What each range of NCCL versions can record. The first row at or below the version applies. */
static const struct {
    int version;
    enum check_verdict verdict;
    const char *effect;
} generations[] = {
    {22700, VERDICT_OK, ""},
    {22400, VERDICT_WARNING,
     ", gives operations and sizes, linked to their kernels, but no link rates; " UPGRADE},
    {0, VERDICT_FAILED, ", gives no NCCL events; " UPGRADE},
};

struct check_result check_nccl(const struct checked_run *plan)
{
    struct path own = program_cuda_library(plan, "libnccl");
    void *library = dlopen(own.text[0] ? own.text : "libnccl.so.2", RTLD_LAZY);
    int version = 0;
    size_t row = 0;

    if (!library)
        return check_result(VERDICT_WARNING,
                            "cannot load NCCL (%s), so its version is unknown; if the job uses it, "
                            "name the program, as in `gpuagent --doctor python`",
                            dlerror());
    int (*get_version)(int *) = dlsym(library, "ncclGetVersion");

    if (!get_version || get_version(&version) != 0 || version <= 0)
        return check_result(VERDICT_FAILED, "%s does not report its version; " UPGRADE,
                            program_library_path(library));
    while (version < generations[row].version)
        row++;

    /* Up to 2.8 the minor version had one digit. */
    int per_major = version < 10000 ? 1000 : 10000;
    return check_result(generations[row].verdict, "%d.%d.%d, %s%s", version / per_major,
                        version % per_major / 100, version % 100, program_library_path(library),
                        generations[row].effect);
}

struct check_result check_nccl_plugin(const struct checked_run *plan)
{
    const char *plugin = injection_other_nccl_plugin();

    (void)plan;
    if (plugin)
        return check_result(
            VERDICT_FAILED,
            NCCL_PLUGIN_VARIABLE
            " is set to %s, which gpuagent does not override, so there will be no NCCL "
            "events; run `unset " NCCL_PLUGIN_VARIABLE "`",
            plugin);
    return check_result(VERDICT_OK, "no other plugin is set");
}
