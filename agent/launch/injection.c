#include "agent/launch/injection.h"

#include <assert.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/probe/nccl/plugin.h"
#include "agent/probe/ring.h"
#include "base/array.h"

#define PROBE_FILE "libclustertrace_probe.so"
#define HOOKS_FOLDER "clustertrace/python"
#define NCCL_PLUGIN_MAX_BYTES 254

int injection_check_sources(const char *sources, struct error *err)
{
    for (const char *word = sources;; word++) {
        int size = (int)strcspn(word, ",");

        if (!strstr("," INJECTION_ALL_SOURCES ",", path_format(",%.*s,", size, word).text))
            return error_set(err, -EINVAL,
                             "--trace takes some of " INJECTION_ALL_SOURCES ", not '%.*s'", size,
                             word);
        if (!*(word += size))
            return 0;
    }
}

static struct path hooks_folder(const struct injection *injection)
{
    return path_format("%s/" HOOKS_FOLDER, path_directory(injection->probe.text).text);
}

static int report_missing(const char *path, struct error *err)
{
    return error_set(err, -ENOENT,
                     "cannot find %s; when you copy gpuagent, take lib/ along with bin/", path);
}

int injection_find_probe(struct injection *injection, struct error *err)
{
    struct path expected = path_beside_program("../lib/" PROBE_FILE);

    if (!realpath(expected.text, injection->probe.text) &&
        !realpath(path_beside_program(PROBE_FILE).text, injection->probe.text))
        return report_missing(expected.text, err);
    expected = path_format("%s/sitecustomize.py", hooks_folder(injection).text);
    if (injection->pytorch && !file_exists(expected.text))
        return report_missing(expected.text, err);
    return 0;
}

const char *injection_gpu_obstacle(const struct injection *injection)
{
    if (!strstr(injection->sources, "cuda"))
        return NULL;
    if (!HAVE_CUPTI)
        return "no GPU events: this build lacks CUPTI; build it again with CUDA 12 or later "
               "installed";
    /* Loading the driver is slow, and is unnecessary if its device file exists. */
    if (file_exists("/dev/nvidiactl") || dlopen("libcuda.so.1", RTLD_LAZY))
        return NULL;
    return "no GPU events: this host has no NVIDIA driver (libcuda.so.1 was not found); if it has "
           "a "
           "GPU, check nvidia-smi and the container's GPU access";
}

const char *injection_gpu_guess(const struct injection *injection)
{
    if (!strstr(injection->sources, "cuda"))
        return NULL;
    return "no GPU events: nothing ran on a GPU while the trace was recording, the job was killed "
           "before its records came, or it ran without gpuagent's environment; "
           "'gpuagent --doctor' checks the set-up";
}

const char *injection_other_nccl_plugin(void)
{
    const char *plugin = getenv(NCCL_PLUGIN_VARIABLE);

    return plugin && *plugin && strcmp(path_last_part(plugin), PROBE_FILE) != 0 ? plugin : NULL;
}

const char *injection_nccl_obstacle(const struct injection *injection)
{
    if (!strstr(injection->sources, "nccl") || !injection_other_nccl_plugin())
        return NULL;
    return "NCCL's operations are not traced, only its kernels: " NCCL_PLUGIN_VARIABLE
           " is set to another plugin; unset it to trace them";
}

PRINTF_LIKE(2) static bool add(struct injection *injection, const char *format, ...)
{
    char **slot = injection->variables;
    va_list args;

    while (*slot)
        slot++;
    assert(slot < &injection->variables[ARRAY_LEN(injection->variables) - 1]);
    va_start(args, format);
    if (vasprintf(slot, format, args) < 0)
        *slot = NULL;
    va_end(args);
    return *slot;
}

/* Puts `entry` first in a colon-separated variable. */
static bool prepend(struct injection *injection, const char *name, const char *entry)
{
    const char *old = getenv(name);

    if (!old || !*old)
        return add(injection, "%s=%s", name, entry);
    return add(injection, "%s=%s:%s", name, entry, old);
}

/* The path by which to name the probe. LD_PRELOAD has no quoting and NCCL truncates long paths, so
 * an awkward path is replaced by a link. */
static struct path plain_probe(const struct injection *injection, const char *ring_directory)
{
    const char *probe = injection->probe.text;

    if (!strpbrk(probe, " :") && strlen(probe) <= NCCL_PLUGIN_MAX_BYTES)
        return injection->probe;
    return path_format("%s/" PROBE_FILE, ring_directory);
}

/* PYTHONPATH cannot quote either. */
static struct path plain_hooks(const struct injection *injection, const char *ring_directory)
{
    struct path folder = hooks_folder(injection);

    return strchr(folder.text, ':') ? path_format("%s/python", ring_directory) : folder;
}

static bool link_unless_same(const char *target, const char *name)
{
    return !strcmp(target, name) || symlink(target, name) == 0 || errno == EEXIST;
}

bool injection_make_links(const struct injection *injection, const char *ring_directory)
{
    return link_unless_same(injection->probe.text, plain_probe(injection, ring_directory).text) &&
           (!injection->pytorch || link_unless_same(hooks_folder(injection).text,
                                                    plain_hooks(injection, ring_directory).text));
}

static bool preload(struct injection *injection, const char *probe)
{
    /* A program built with AddressSanitizer would otherwise refuse to start with another library
     * preloaded. */
    return prepend(injection, "LD_PRELOAD", probe) &&
           prepend(injection, "ASAN_OPTIONS", "verify_asan_link_order=0");
}

static bool hook_nccl(struct injection *injection, const char *probe)
{
    const char *timing = job_setting(NCCL_TIMING_VARIABLE), *guard = getenv(NCCL_GUARD_VARIABLE);

    if (timing && !strcmp(timing, "1") && (!guard || !*guard) &&
        !add(injection, NCCL_GUARD_VARIABLE "=0"))
        return false;
    return add(injection, NCCL_PLUGIN_VARIABLE "=%s", probe);
}

int injection_prepare(struct injection *injection, const char *ring_directory, uint64_t launch,
                      uint64_t holder, struct error *err)
{
    struct path name = plain_probe(injection, ring_directory);
    const char *sources = injection->sources, *probe = name.text;
    bool done = injection_make_links(injection, ring_directory) &&
                add(injection, RING_DIRECTORY_VARIABLE "=%s", ring_directory) &&
                add(injection, RING_LAUNCH_VARIABLE "=%llx", (unsigned long long)launch) &&
                add(injection, RING_HOLDER_VARIABLE "=%llx", (unsigned long long)holder) &&
                add(injection, RING_BYTES_VARIABLE "=%lld", (long long)injection->ring_bytes) &&
                add(injection, RING_SOURCES_VARIABLE "=%s", sources) &&
                add(injection, "CLUSTERTRACE_PROBE=%s", injection->probe.text);

    /* Preloading also lets the probe register a launcher's workers as they start. */
    bool needs_preload = injection->launched_job;

    for (size_t i = 0; i < ARRAY_LEN(probe_sources); i++) {
        const struct probe_source *source = &probe_sources[i];

        if (!source->is_built || !strstr(sources, source->name))
            continue;
        if (source->variable)
            done = done && add(injection, "%s=%s", source->variable, probe);
        needs_preload |= source->needs_preload;
    }
    if (needs_preload)
        done = done && preload(injection, probe);
    if (injection->launched_job)
        done = done && add(injection, "CLUSTERTRACE_JOB=%s", injection->launched_job) &&
               add(injection, JOB_LAUNCHER_VARIABLE "=1");
    if (injection->pytorch)
        done = done &&
               prepend(injection, "PYTHONPATH", plain_hooks(injection, ring_directory).text) &&
               add(injection, "CLUSTERTRACE_PYTORCH=1");
    if (strstr(sources, "nccl") && !injection_other_nccl_plugin())
        done = done && hook_nccl(injection, probe);
    return done ? 0 : error_system(err, "cannot prepare the command's environment");
}

void injection_free(struct injection *injection)
{
    for (size_t i = 0; i < ARRAY_LEN(injection->variables); i++) {
        free(injection->variables[i]);
        injection->variables[i] = NULL;
    }
}
