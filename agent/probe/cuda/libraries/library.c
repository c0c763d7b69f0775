#include "agent/probe/cuda/libraries/library.h"

#include <cupti_version.h>
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/model/job_identity.h"

#define OVERRIDE_VARIABLE "CLUSTERTRACE_CUPTI"
#define OVERRIDE_REMEDY "set " OVERRIDE_VARIABLE " to the path of libcupti.so.12 or libcupti.so.13"

/* The range of cuptiGetVersion() results whose record layouts are known. CUDA 12 starts at 18. From
 * CUDA 13 on, the number is 10000 times the major version, plus the minor parts. */
#define OLDEST_VERSION 18
#define FIRST_UNKNOWN_VERSION 140000

/* The first driver branch that runs CUDA 13. */
#define CUDA_13_DRIVER 580

struct cupti_library cupti;

/* Where to look for libcupti, relative to the directory of the CUDA runtime. */
static const char *const from_runtime[] = {
    ".", "../../cuda_cupti/lib",   /* CUDA 12's wheels */
    "../extras/CUPTI/lib64",       /* from a toolkit's lib64 */
    "../../../extras/CUPTI/lib64", /* from a toolkit's targets/ARCH/lib */
};

static const char *const from_toolkit[] = {"lib64", "extras/CUPTI/lib64", "lib"};

struct loaded_search {
    const char *stem;
    struct path found;
};

static int check_loaded(struct dl_phdr_info *object, size_t size_bytes, void *argument)
{
    struct loaded_search *search = argument;
    const char *name = path_last_part(object->dlpi_name);
    size_t stem_bytes = strlen(search->stem);

    (void)size_bytes;
    /* A wheel that bundles a library renames it to STEM-HASH.so.N. */
    if (strncmp(name, search->stem, stem_bytes) != 0 ||
        (name[stem_bytes] != '.' && name[stem_bytes] != '-'))
        return 0;
    search->found = path_format("%s", object->dlpi_name);
    return 1;
}

/* The path of the loaded library whose name begins with `stem`, or an empty one. */
static struct path find_loaded(const char *stem)
{
    struct loaded_search search = {.stem = stem};

    dl_iterate_phdr(check_loaded, &search);
    return search.found;
}

/* The N of a library whose real name is NAME.so.N or NAME.so.N.M, or 0. */
static long major_of(const struct path *library)
{
    struct path real;
    const char *suffix =
        realpath(library->text, real.text) ? strstr(path_last_part(real.text), ".so.") : NULL;

    return suffix ? strtol(suffix + strlen(".so."), NULL, 10) : 0;
}

/* Chooses between CUDA 12's and CUDA 13's CUPTI. A CUPTI that is newer than the driver fails, and
 * the job's runtime is known to suit the driver, so its version is used. Without a runtime, the
 * version comes from the driver's file name, since the driver cannot be called inside cuInit. */
static int preferred_major(const struct path *runtime)
{
    struct path driver = find_loaded("libcuda");
    long runtime_major = major_of(runtime), branch = major_of(&driver);

    if (runtime_major)
        return runtime_major < 13 ? 12 : 13;
    /* A 1 comes from the soname, libcuda.so.1, and is no driver version. */
    return branch > 1 && branch < CUDA_13_DRIVER ? 12 : 13;
}

static void *open_library(const char *path)
{
    /* dlopen() would take an empty name for the program itself. */
    return *path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

static void *open_below(const char *root, const char *const *folders, size_t count,
                        const char *soname)
{
    void *library = NULL;

    for (size_t i = 0; root && *root && !library && i < count; i++)
        library = open_library(path_format("%s/%s/%s", root, folders[i], soname).text);
    return library;
}

static void *open_major(int major, const struct path *runtime)
{
    const char *toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda",
                              "/opt/cuda"};
    const char *soname = major == 12 ? "libcupti.so.12" : "libcupti.so.13";
    void *library = NULL;

    if (*runtime->text)
        library = open_below(path_directory(runtime->text).text, from_runtime,
                             ARRAY_LEN(from_runtime), soname);
    for (size_t i = 0; !library && i < ARRAY_LEN(toolkits); i++)
        library = open_below(toolkits[i], from_toolkit, ARRAY_LEN(from_toolkit), soname);
    return library ? library : open_library(soname);
}

static int find(void **library, struct error *err)
{
    const char *override = job_setting(OVERRIDE_VARIABLE);

    /* Prefer a copy that the job has loaded, even to CLUSTERTRACE_CUPTI: two copies in one process
     * would compete for the driver. */
    *library = open_library(find_loaded("libcupti").text);
    if (*library)
        return 0;
    if (override) {
        *library = open_library(override);
        if (!*library)
            return error_set(err, -ENOENT, "cannot load CUPTI (%s); " OVERRIDE_REMEDY, dlerror());
        return 0;
    }

    struct path runtime = find_loaded("libcudart");
    int major = preferred_major(&runtime);

    *library = open_major(major, &runtime);
    if (!*library)
        *library = open_major(major == 12 ? 13 : 12, &runtime);
    if (!*library)
        return error_set(err, -ENOENT,
                         "libcupti is not beside the CUDA runtime, in a CUDA toolkit or on the "
                         "library path; install CUPTI, or " OVERRIDE_REMEDY);
    return 0;
}

static const char *path_of(void *library)
{
    struct link_map *map;

    return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "libcupti";
}

static int check_version(void *library, struct error *err)
{
    __typeof__(cuptiGetVersion) *get_version = dlsym(library, "cuptiGetVersion");
    uint32_t version;

    if (!get_version)
        return error_set(err, -ENOTSUP, "%s is not CUPTI; " OVERRIDE_REMEDY, path_of(library));
    /* If even this call fails, so will the next one, whose error is more useful. */
    if (get_version(&version) != CUPTI_SUCCESS)
        return 0;
    cupti.version = version;
    if (version < OLDEST_VERSION)
        return error_set(err, -ENOTSUP, "%s is older than CUDA 12; use CUDA 12 or 13",
                         path_of(library));
    if (version >= FIRST_UNKNOWN_VERSION)
        return error_set(err, -ENOTSUP, "%s is newer than CUDA 13; upgrade clustertrace",
                         path_of(library));
    return 0;
}

static int bind_functions(void *library, struct error *err)
{
    const char *missing = NULL;

#define X(member, function)                   \
    cupti.member = dlsym(library, #function); \
    if (!cupti.member)                        \
        missing = #function;
    CUPTI_FUNCTION_TABLE(X)
#undef X
    if (missing)
        return error_set(err, -ENOTSUP, "%s lacks %s; " OVERRIDE_REMEDY, path_of(library), missing);

    cupti.enable_runtime_call = dlsym(library, "cuptiActivityEnableRuntimeApi");
    cupti.enable_driver_call = dlsym(library, "cuptiActivityEnableDriverApi");
    cupti.enable_all_syncs = dlsym(library, "cuptiActivityEnableAllSyncRecords");
    return 0;
}

int cupti_library_load(struct error *err)
{
    void *library;
    int rc = find(&library, err);

    if (rc == 0)
        rc = check_version(library, err);
    return rc < 0 ? rc : bind_functions(library, err);
}
