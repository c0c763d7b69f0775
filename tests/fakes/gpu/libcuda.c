/* The stand-in driver. Its functions leave records, as the real ones do. */
#include <cupti_driver_cbid.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

/* Both versions are exported, whichever of them the header maps this name to. */
#undef cuDeviceGetUuid

#define MEMORY_BYTES 4096

/* One block for each device, then the pinned one. */
static _Alignas(64) char memory[STANDIN_DEVICES + 1][MEMORY_BYTES];

static _Atomic pid_t started_in; /* 0 until cuInit has done its work */
static _Thread_local int callbacks_entered;
static _Atomic uint32_t last_correlation;

/* The devices by ordinal. */
static int visible[STANDIN_DEVICES], visible_count;

static void ignore_record(const union standin_record *record)
{
    (void)record;
}

static void ignore_event(enum standin_event event)
{
    (void)event;
}

static uint64_t no_time(void)
{
    return 0;
}

static int64_t no_delivery(const union standin_record *records, size_t count)
{
    (void)records;
    (void)count;
    return 0;
}

static bool no_interest(const union standin_record *record)
{
    (void)record;
    return false;
}

static const struct standin_tool no_tool = {ignore_record, ignore_event, no_time, no_delivery,
                                            no_interest};
static const struct standin_tool *attached = &no_tool;

void standin_attach(const struct standin_tool *tool)
{
    attached = tool;
}

const struct standin_tool *standin_tool(void)
{
    return attached;
}

void standin_count_callback(int step)
{
    callbacks_entered += step;
}

uint32_t standin_correlation(void)
{
    uint32_t correlation = ++last_correlation;

    return correlation ? correlation : ++last_correlation;
}

__attribute__((constructor)) static void choose_first_correlation(void)
{
    const char *given = getenv("STANDIN_LAST_CORRELATION");

    last_correlation = given ? strtoul(given, NULL, 10) : 0;
}

void standin_call(CUpti_ActivityKind kind, CUpti_CallbackId id, uint32_t correlation,
                  uint64_t start_ns, uint64_t end_ns, uint32_t result)
{
    attached->submit(&(union standin_record){.call = {.kind = kind,
                                                      .cbid = id,
                                                      .start = start_ns,
                                                      .end = end_ns,
                                                      .processId = getpid(),
                                                      .correlationId = correlation,
                                                      .returnValue = result}});
}

void *standin_device_memory(int device)
{
    return memory[device];
}

void *standin_pinned_memory(void)
{
    return memory[STANDIN_DEVICES];
}

static CUuuid uuid_from(int first_byte)
{
    CUuuid uuid;

    for (int i = 0; i < (int)sizeof(uuid.bytes); i++)
        uuid.bytes[i] = (char)(first_byte + i);
    return uuid;
}

static CUuuid gpu_uuid(int device)
{
    return uuid_from(0xa0 + 16 * device);
}

static CUuuid instance_uuid(int device)
{
    return device == STANDIN_MIG_DEVICE ? uuid_from(0x10) : gpu_uuid(device);
}

/* As in the real driver, the list ends at the first entry that names no device. */
static void choose_devices(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");

    for (list = list ? list : "0,1,2";
         visible_count < STANDIN_DEVICES && *list >= '0' && *list < '0' + STANDIN_DEVICES;
         list += list[1] ? 2 : 1)
        visible[visible_count++] = *list - '0';
}

static void announce_devices(void)
{
    union standin_record record = {.kind = CUPTI_ACTIVITY_KIND_DEVICE};

    /* A hidden GPU, whose id clashes with a visible one's. */
    record.device = (CUpti_ActivityDevice4){.kind = record.kind, .id = 0, .uuid = uuid_from(0x50)};
    attached->submit(&record);
    for (int ordinal = 0; ordinal < visible_count; ordinal++) {
        int device = visible[ordinal];

        record.device = (CUpti_ActivityDevice4){
            .kind = record.kind, .id = ordinal, .uuid = gpu_uuid(device), .isCudaVisible = 1};
        if (device == STANDIN_MIG_DEVICE) {
            record.device.isMigEnabled = 1;
            record.device.migUuid = instance_uuid(device);
        }
        attached->submit(&record);
    }
}

static void inject(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;

    rule(initialize, "CUDA_INJECTION64_PATH names no library with InitializeInjection");
    errno = EDOM;
    rule(initialize() == 1, "InitializeInjection did not return 1");
    rule(errno == EDOM, "InitializeInjection changed errno");
    rule(!dlerror(), "InitializeInjection left an error for dlerror");
    dlclose(library);
}

CUresult cuInit(unsigned int Flags)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");

    (void)Flags;
    if (started_in)
        return CUDA_SUCCESS;
    if (path)
        inject(path);
    choose_devices();
    announce_devices();
    started_in = getpid();
    attached->cause(STANDIN_DRIVER_READY);
    return CUDA_SUCCESS;
}

static void enter(CUpti_CallbackId id)
{
    rule(started_in, "the driver was called before it had initialised");
    rule(!callbacks_entered, "the driver was called from a callback of CUPTI's");
    rule(started_in == getpid(), "the driver was called in a forked child");

    uint64_t now_ns = attached->now_ns();
    standin_call(CUPTI_ACTIVITY_KIND_DRIVER, id, standin_correlation(), now_ns, now_ns, 0);
    errno = ENOTTY;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    enter(CUPTI_DRIVER_TRACE_CBID_cuDeviceGet);
    if (ordinal < 0 || ordinal >= visible_count)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = visible[ordinal];
    return (CUresult)injected_failure(__func__);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    enter(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetUuid);
    *uuid = gpu_uuid(dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    enter(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetUuid_v2);
    *uuid = instance_uuid(dev);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    CUdeviceptr block = (ptr - (uintptr_t)memory) / MEMORY_BYTES;
    bool on_device = block < STANDIN_DEVICES;
    unsigned host_type = block == STANDIN_DEVICES ? CU_MEMORYTYPE_HOST : 0;

    enter(CUPTI_DRIVER_TRACE_CBID_cuPointerGetAttributes);
    for (unsigned i = 0; i < numAttributes; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)data[i] = on_device ? CU_MEMORYTYPE_DEVICE : host_type;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)data[i] = on_device ? (int)block : 0;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
