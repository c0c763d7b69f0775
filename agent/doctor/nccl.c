/* What NCCL's version and settings let the probe's plugin see. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "agent/doctor/program.h"
#include "agent/launch/injection.h"
#include "base/array.h"

#define PLUGIN_VARIABLE "NCCL_PROFILER_PLUGIN"
#define UPGRADE "install NCCL 2.27 or later, as with `pip install -U nvidia-nccl-cu12` (or -cu13)"

/* The first row that a version reaches holds. */
static const struct {
    int version;
    enum verdict verdict;
    const char *effect;
} generations[] = {
    {22700, VERDICT_OK, ""},
    {22400, VERDICT_WARNING,
     ", gives operations and sizes, tied to their kernels, but no link rates; " UPGRADE},
    {0, VERDICT_FAILED, ", gives no NCCL events; " UPGRADE},
};

struct finding check_nccl(const struct exam *exam)
{
    struct path own = program_cuda_library(exam, "libnccl");
    void *library = dlopen(own.text[0] ? own.text : "libnccl.so.2", RTLD_LAZY);
    int version = 0;
    size_t row = 0;

    if (!library)
        return finding_make(VERDICT_WARNING,
                            "cannot load NCCL (%s), so its version is unknown; if the job uses it, "
                            "name the program, as in `gpuagent --doctor python`",
                            dlerror());
    int (*get_version)(int *) = dlsym(library, "ncclGetVersion");

    if (!get_version || get_version(&version) != 0 || version <= 0)
        return finding_make(VERDICT_FAILED, "%s does not tell its version; " UPGRADE,
                            program_library_path(library));
    while (version < generations[row].version)
        row++;

    /* Up to 2.8 the minor version had one digit. */
    int per_major = version < 10000 ? 1000 : 10000;
    return finding_make(generations[row].verdict, "%d.%d.%d, %s%s", version / per_major,
                        version % per_major / 100, version % 100, program_library_path(library),
                        generations[row].effect);
}

struct finding check_nccl_plugin(const struct exam *exam)
{
    const char *plugin = getenv(PLUGIN_VARIABLE);
    struct injection ours = {0};
    struct error ignored;

    (void)exam;
    injection_find_probe(&ours, &ignored);
    if (plugin && *plugin && strcmp(path_last_part(plugin), path_last_part(ours.probe.text)) != 0)
        return finding_make(VERDICT_FAILED,
                            PLUGIN_VARIABLE " is set to %s and is kept, so there will be no NCCL "
                                            "events; run `unset " PLUGIN_VARIABLE "`",
                            plugin);
    return finding_make(VERDICT_OK, "no other is set");
}
