/* A stand-in for NVML with two GPUs, whose readings depend only on how often they were asked for.
 * With OLD_DRIVER it lacks field values, the second version of memory information and the new name
 * for throttle reasons.
 *
 * STANDIN_NVML_FAIL=FUNCTION=WHAT makes a function return that code, "hang" or "crash". A function
 * of a device does so only for GPU 0. The file STANDIN_NVML_PID gets the caller's pid.
 * STANDIN_NVML_DRIVER is the driver's version. */
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/sample/nvml.h"
#include "tests/fakes/gpu/rule.h"

#define GPU_COUNT 2

/* A counter moves with each of its first readings, and then stays. */
#define STEPS 4

struct nvmlDevice_st {
    unsigned index;
    unsigned power_reads, energy_reads, reason_reads, nvlink_reads[2];
};

static struct nvmlDevice_st devices[GPU_COUNT] = {{.index = 0}, {.index = 1}};
static atomic_bool started, hanging;

/* As if it needed a lock that the hanging call holds. */
__attribute__((destructor)) static void unload(void)
{
    while (hanging)
        pause();
}

static unsigned enter(const char *function, unsigned index)
{
    const char *failure = getenv("STANDIN_NVML_FAIL");
    size_t size = strlen(function);

    rule(started, "NVML was called before nvmlInit_v2");
    if (index || !failure || strncmp(failure, function, size) != 0 || failure[size] != '=')
        return ML_OK;
    failure += size + 1;
    rule(strcmp(failure, "crash") != 0, "the crash that was asked for");
    hanging = !strcmp(failure, "hang");
    while (hanging)
        pause();
    return (unsigned)strtoul(failure, NULL, 10);
}

static unsigned step(unsigned *reads)
{
    return *reads < STEPS ? (*reads)++ : STEPS;
}

unsigned nvmlInit_v2(void)
{
    const char *path = getenv("STANDIN_NVML_PID");
    FILE *file = path ? fopen(path, "we") : NULL;

    if (file) {
        fprintf(file, "%d\n", getpid());
        fclose(file);
    }
    started = true;
    return enter(__func__, 0);
}

unsigned nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = GPU_COUNT;
    return enter(__func__, 0);
}

unsigned nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device)
{
    rule(index < GPU_COUNT, "there is no such GPU");
    *device = &devices[index];
    return enter(__func__, index);
}

unsigned nvmlDeviceGetUUID(nvml_device device, char *uuid, unsigned capacity)
{
    snprintf(uuid, capacity, "GPU-0000000%u-1111-2222-3333-444444444444", device->index);
    return enter(__func__, device->index);
}

unsigned nvmlDeviceGetName(nvml_device device, char *name, unsigned capacity)
{
    snprintf(name, capacity, "Stand-in GPU");
    return enter(__func__, device->index);
}

unsigned nvmlSystemGetDriverVersion(char *version, unsigned capacity)
{
    const char *given = getenv("STANDIN_NVML_DRIVER");

    snprintf(version, capacity, "%s", given ? given : "580.1");
    return enter(__func__, 0);
}

unsigned nvmlDeviceGetPowerUsage(nvml_device device, unsigned *milliwatts)
{
    *milliwatts = 99000;
    return enter(__func__, device->index);
}

unsigned nvmlDeviceGetTotalEnergyConsumption(nvml_device device, unsigned long long *millijoules)
{
    *millijoules = (1ULL << 40) + 1500ULL * step(&device->energy_reads);
    return enter(__func__, device->index);
}

unsigned nvmlDeviceGetUtilizationRates(nvml_device device, struct nvml_utilisation *percent)
{
    *percent = (struct nvml_utilisation){.gpu = 90 + device->index, .memory = 40};
    return enter(__func__, device->index);
}

unsigned nvmlDeviceGetMemoryInfo(nvml_device device, struct nvml_memory *bytes)
{
    *bytes = (struct nvml_memory){80000000000, 67000000000, 13000000000};
    return enter(__func__, device->index);
}

unsigned nvmlDeviceGetClockInfo(nvml_device device, unsigned clock, unsigned *megahertz)
{
    *megahertz = clock == 1 ? 1980 : clock == 2 ? 2619 : 0;
    return enter(__func__, device->index);
}

unsigned nvmlDeviceGetPcieThroughput(nvml_device device, unsigned counter, unsigned *kb_per_s)
{
    *kb_per_s = counter == 0 ? 3000000 : 12000500;
    return enter(__func__, device->index);
}

#if OLD_DRIVER
#define nvmlDeviceGetCurrentClocksEventReasons nvmlDeviceGetCurrentClocksThrottleReasons
#endif

unsigned nvmlDeviceGetCurrentClocksEventReasons(nvml_device device, unsigned long long *reasons)
{
    static const unsigned in_turn[STEPS + 1] = {0x1, 0x4, 0x20, 0x8 | 0x40, 0x8 | 0x80};

    *reasons = in_turn[step(&device->reason_reads)];
    return enter(__func__, device->index);
}

#if !OLD_DRIVER
unsigned nvmlDeviceGetMemoryInfo_v2(nvml_device device, struct nvml_memory_v2 *bytes)
{
    rule(bytes->version == 0x02000028, "the structure does not name its version");
    *bytes =
        (struct nvml_memory_v2){bytes->version, 80000000000, 500000000, 67000000000, 12500000000};
    return enter(__func__, device->index);
}

static void fill(nvml_device device, struct nvml_field *field)
{
    unsigned direction = field->id - 138;

    field->result = ML_OK;
    field->wide = ULLONG_MAX;
    if (field->id == 186) {
        field->type = ML_TYPE_UINT;
        field->narrow = step(&device->power_reads) < STEPS ? 100000 : 650123;
    } else if (direction < 2 && field->scope == UINT_MAX && device->index == 0) {
        field->type = ML_TYPE_ULONG_LONG;
        field->wide =
            (1ULL << 40) + 1000000ULL * (direction + 1) * step(&device->nvlink_reads[direction]);
    } else {
        field->result = ML_UNSUPPORTED;
    }
}

unsigned nvmlDeviceGetFieldValues(nvml_device device, int count, struct nvml_field *fields)
{
    for (int i = 0; i < count; i++)
        fill(device, &fields[i]);
    return enter(__func__, device->index);
}
#endif
