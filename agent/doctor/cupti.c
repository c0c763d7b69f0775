/* Checks that CUPTI loads and starts tracing. It uses the probe's own library search and error
 * texts, so that the two agree. */
#include "agent/doctor/check.h"

#if HAVE_CUPTI
#include <dlfcn.h>
#include <stdlib.h>

#include "agent/doctor/cuda.h"
#include "agent/doctor/program.h"
#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"
#include "base/clock.h"

#define BUFFER_BYTES (1 << 20)

/* From CUDA 13 on, cuptiGetVersion() gives 10000 times the major version plus the rest. */
#define VERSION_PER_MAJOR 10000

static uint64_t CUPTIAPI read_clock(void)
{
    return (uint64_t)clock_now_ns();
}

static void CUPTIAPI on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void *data)
{
    (void)unused, (void)domain, (void)id, (void)data;
}

static void CUPTIAPI provide_buffer(uint8_t **buffer, size_t *size_bytes, size_t *max_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size_bytes = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer,
                                 size_t size_bytes, size_t used_bytes)
{
    (void)context, (void)stream, (void)size_bytes, (void)used_bytes;
    free(buffer);
}

static int start_tracing(struct error *err)
{
    CUpti_SubscriberHandle subscriber;
    int rc =
        cupti_result_check(cupti.subscribe(&subscriber, on_callback, NULL), "cuptiSubscribe", err);

    if (rc == 0)
        rc = cupti_result_check(cupti.set_clock(read_clock),
                                "cuptiActivityRegisterTimestampCallback", err);
    if (rc == 0)
        rc = cupti_result_check(cupti.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM),
                                "cuptiSetThreadIdType", err);
    if (rc == 0)
        rc = cupti_result_check(cupti.set_buffer_callbacks(provide_buffer, take_buffer),
                                "cuptiActivityRegisterCallbacks", err);
    if (rc == 0)
        rc = cupti_result_check(cupti.enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL),
                                "cuptiActivityEnable", err);
    return rc;
}

/* Sets the path of the loaded CUPTI, and returns its CUDA major version, or 0 if unknown. */
static int identify(const char **path)
{
    Dl_info info;
    void *library = dladdr((void *)cupti.subscribe, &info)
                        ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                        : NULL;
    CUptiResult (*get_version)(uint32_t *) = library ? dlsym(library, "cuptiGetVersion") : NULL;
    uint32_t version;

    *path = library ? info.dli_fname : "libcupti";
    if (!get_version || get_version(&version) != CUPTI_SUCCESS)
        return 0;
    return version < VERSION_PER_MAJOR ? 12 : (int)(version / VERSION_PER_MAJOR);
}

/* Loads the CUDA libraries that the job would, since the probe's search for CUPTI starts from
 * those. */
static void load_as_job_would(const struct checked_run *plan)
{
    struct path runtime = program_cuda_library(plan, "libcudart");
    struct path own = program_linked_library(plan, "libcupti");

    if (runtime.text[0])
        dlopen(runtime.text, RTLD_LAZY);
    if (own.text[0])
        dlopen(own.text, RTLD_LAZY);
}

struct check_result check_cupti(const struct checked_run *plan)
{
    struct error err;
    const char *path;
    void *driver;
    int driver_version;

    load_as_job_would(plan);
    if (cuda_load(&driver, &driver_version, &err) < 0 || cupti_library_load(&err) < 0)
        return check_result(VERDICT_FAILED, "%s", err.message);

    int major = identify(&path), driver_major = driver_version / 1000;
    if (driver_major && major > driver_major)
        return check_result(VERDICT_FAILED,
                            "%s is for CUDA %d, but the driver runs only CUDA %d; set "
                            "CLUSTERTRACE_CUPTI to a libcupti.so.%d, or upgrade the driver",
                            path, major, driver_major, driver_major);
    if (start_tracing(&err) < 0 || cuda_start(driver, &err) < 0)
        return check_result(VERDICT_FAILED, "%s", err.message);
    if (!major)
        return check_result(VERDICT_OK, "%s", path);
    return check_result(VERDICT_OK, "for CUDA %d, %s", major, path);
}
#else
#include "agent/launch/injection.h"

struct check_result check_cupti(const struct checked_run *plan)
{
    return check_result(VERDICT_FAILED, "%s",
                        injection_gpu_obstacle(&(struct injection){.sources = plan->sources}));
}
#endif
