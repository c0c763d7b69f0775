/* Samples the GPUs through NVML. Each GPU has its own thread, so that a faulty one stalls no other.
 * To add a track, add a row to readings[]. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "agent/sample/nvml.h"
#include "agent/sample/sampler.h"
#include "agent/sample/series.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/model/settings.h"

#define MAX_GPUS 64
#define MAX_TRACKS 4

/* Without persistence mode, starting NVML starts every GPU. */
#define START_LIMIT_NS (30 * NS_PER_S)
#define ROUND_LIMIT_NS (5 * NS_PER_S)

/* Fills in a value for each of the reading's tracks, and returns NVML's result. */
typedef unsigned reader(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS]);

static unsigned read_field(nvml_device device, unsigned id, unsigned scope, uint64_t *value)
{
    struct nvml_field field = {.id = id, .scope = scope};
    unsigned result = NVML_CALL(fields, device, 1, &field);

    if (result != ML_OK || field.result != ML_OK)
        return result != ML_OK ? result : field.result;
    *value = field.type == ML_TYPE_UINT ? field.narrow : field.wide;
    return field.type >= ML_TYPE_UINT && field.type <= ML_TYPE_ULONG_LONG ? ML_OK : ML_UNSUPPORTED;
}

/* Prefers the instantaneous field: on GPUs after the A100, nvmlDeviceGetPowerUsage() gives a
 * one-second average. */
static unsigned read_power(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    unsigned milliwatts = 0, result = read_field(device, which, 0, values);

    if (result != ML_OK) {
        result = NVML_CALL(power, device, &milliwatts);
        values[0] = milliwatts;
    }
    return result;
}

static unsigned read_energy(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    unsigned long long millijoules = 0;
    unsigned result = NVML_CALL(energy, device, &millijoules);

    (void)which;
    values[0] = millijoules;
    return result;
}

static unsigned read_utilisation(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    struct nvml_utilisation percent = {0};
    unsigned result = NVML_CALL(utilisation, device, &percent);

    (void)which;
    values[0] = percent.gpu;
    values[1] = percent.memory;
    return result;
}

/* Prefers the v2 call. The original, which is all that an old driver has, includes memory that the
 * driver reserves. */
static unsigned read_memory(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    struct nvml_memory_v2 bytes = {.version = ML_MEMORY_V2};
    struct nvml_memory with_reserved = {0};
    unsigned result = NVML_CALL(memory_v2, device, &bytes);

    (void)which;
    values[0] = bytes.used;
    if (result == ML_NO_FUNCTION || result == ML_UNSUPPORTED) {
        result = NVML_CALL(memory, device, &with_reserved);
        values[0] = with_reserved.used;
    }
    return result;
}

static unsigned read_clock(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    unsigned megahertz = 0, result = NVML_CALL(clock, device, which, &megahertz);

    values[0] = megahertz;
    return result;
}

static unsigned read_throttling(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    static const unsigned masks[MAX_TRACKS] = {
        ML_POWER_CAP, ML_DRIVER_THERMAL | ML_HARDWARE_THERMAL, ML_SLOWDOWN, ML_POWER_BRAKE};
    unsigned long long reasons = 0;
    unsigned result = NVML_CALL(reasons, device, &reasons);

    (void)which;
    if (result == ML_NO_FUNCTION)
        result = NVML_CALL(old_reasons, device, &reasons);
    for (size_t i = 0; i < MAX_TRACKS; i++)
        values[i] = (reasons & masks[i]) != 0;
    return result;
}

static unsigned read_pcie(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    unsigned kb_per_s = 0, result = NVML_CALL(pcie, device, which, &kb_per_s);

    values[0] = kb_per_s;
    return result;
}

static unsigned read_nvlink(nvml_device device, unsigned which, uint64_t values[MAX_TRACKS])
{
    /* This scope is the sum of all links, in KiB. */
    return read_field(device, which, UINT_MAX, values);
}

static const struct gpu_reading {
    reader *read;
    unsigned which;
    enum series_kind kind;
    double per_unit;
    unsigned every; /* read it once in this many rounds */
    const char *tracks[MAX_TRACKS];
} readings[] = {
    {read_power, ML_POWER_NOW, SERIES_LEVEL, 1e3, 1, {"power (W)"}},
    {read_energy, 0, SERIES_GROWTH, 1e3, 1, {"energy (J)"}},
    {read_utilisation, 0, SERIES_LEVEL, 1, 1, {"utilisation (%)", "memory utilisation (%)"}},
    {read_memory, 0, SERIES_LEVEL, 1e9, 1, {"memory used (GB)"}},
    {read_clock, ML_SM_CLOCK, SERIES_LEVEL, 1, 1, {"SM clock (MHz)"}},
    {read_clock, ML_MEMORY_CLOCK, SERIES_LEVEL, 1, 1, {"memory clock (MHz)"}},
    {read_throttling,
     0,
     SERIES_LEVEL,
     1,
     1,
     {"throttled by power cap", "throttled by heat", "throttled by hardware",
      "throttled by power brake"}},
    {read_nvlink, ML_NVLINK_SENT, SERIES_RATE, 1e6 / 1024, 1, {"NVLink sent (MB/s)"}},
    {read_nvlink, ML_NVLINK_RECEIVED, SERIES_RATE, 1e6 / 1024, 1, {"NVLink received (MB/s)"}},
    /* Each of these blocks for the 20 ms that it measures. */
    {read_pcie, ML_PCIE_SENT, SERIES_LEVEL, 1e3, 5, {"PCIe sent (MB/s)"}},
    {read_pcie, ML_PCIE_RECEIVED, SERIES_LEVEL, 1e3, 5, {"PCIe received (MB/s)"}},
};

struct sampled_gpu {
    struct sampler *worker;
    char name[16];
    nvml_device device;
    struct sample_series identity; /* without a name if the UUID is unknown */
    bool refused[ARRAY_LEN(readings)];
    struct sample_series series[ARRAY_LEN(readings)][MAX_TRACKS];
};

static void note_failure(const struct sampled_gpu *gpu, unsigned result)
{
    struct error err;

    if (nvml_check(result, &err) < 0)
        worker_note(gpu->worker, "samples of %s are missing: %s", gpu->name, err.message);
}

static void watch(const struct sampled_gpu *gpu)
{
    char note[256];

    snprintf(note, sizeof(note),
             "samples of %s are missing: NVML has not answered for %d s; " NVML_STALL_REMEDY,
             gpu->name, (int)(ROUND_LIMIT_NS / NS_PER_S));
    worker_watch(gpu->worker, ROUND_LIMIT_NS, note);
}

static bool open_gpu(struct sampled_gpu *gpu, unsigned index)
{
    char uuid[ML_UUID_BYTES + 3] = "is ";
    unsigned result = NVML_CALL(device, index, &gpu->device);

    note_failure(gpu, result);
    if (result != ML_OK)
        return false;
    if (NVML_CALL(uuid, gpu->device, uuid + 3, ML_UUID_BYTES) == ML_OK)
        gpu->identity = series_make(gpu->name, uuid, SERIES_LEVEL, 1);
    for (size_t row = 0; row < ARRAY_LEN(readings); row++) {
        const struct gpu_reading *reading = &readings[row];

        for (size_t i = 0; i < MAX_TRACKS && reading->tracks[i]; i++)
            gpu->series[row][i] =
                series_make(gpu->name, reading->tracks[i], reading->kind, reading->per_unit);
    }
    return true;
}

/* False if the GPU is gone. */
static bool take_reading(struct sampled_gpu *gpu, size_t row)
{
    const struct gpu_reading *reading = &readings[row];
    uint64_t values[MAX_TRACKS] = {0};
    unsigned result = reading->read(gpu->device, reading->which, values);
    int64_t time_ns = clock_now_ns();
    /* The arguments are constants, so "invalid argument" means that this driver lacks the field or
     * scope. */
    bool unsupported =
        result == ML_UNSUPPORTED || result == ML_NO_FUNCTION || result == ML_BAD_ARGUMENT;

    for (size_t i = 0; result == ML_OK && i < MAX_TRACKS && reading->tracks[i]; i++)
        series_add(&gpu->series[row][i], gpu->worker, time_ns, values[i]);
    if (!unsupported)
        note_failure(gpu, result);
    gpu->refused[row] = unsupported || result == ML_FORBIDDEN;
    return result != ML_GPU_LOST;
}

static bool take_round(struct sampled_gpu *gpu, unsigned round)
{
    watch(gpu);
    if (gpu->identity.name[0])
        series_add(&gpu->identity, gpu->worker, clock_now_ns(), 1);
    for (size_t row = 0; row < ARRAY_LEN(readings); row++) {
        if (!gpu->refused[row] && round % readings[row].every == 0 && !take_reading(gpu, row))
            return false;
    }
    return true;
}

static void sample_one(struct sampler *worker, unsigned index)
{
    struct sampled_gpu gpu = {.worker = worker};

    snprintf(gpu.name, sizeof(gpu.name), "GPU %u", index);
    watch(&gpu);
    if (!open_gpu(&gpu, index))
        return;
    for (unsigned round = 0; take_round(&gpu, round) && worker_sleep(worker); round++)
        continue;
}

/* Keeps a track for the driver's version and for each model of GPU, whose name gives the value. */
static void sample_settings(struct sampler *worker, unsigned gpu_count)
{
    struct sample_series series[MAX_GPUS + 1];
    char text[96];
    size_t count = 0;

    if (NVML_CALL(driver, text, sizeof(text)) == ML_OK)
        series[count++] = series_make(SETTING_GPU_DRIVER " is", text, SERIES_LEVEL, 1);
    for (unsigned gpu = 0; gpu < gpu_count; gpu++) {
        nvml_device device;
        size_t at = 0;

        if (NVML_CALL(device, gpu, &device) != ML_OK ||
            NVML_CALL(name, device, text, sizeof(text)) != ML_OK)
            continue;
        series[count] = series_make(SETTING_GPU_MODEL " is", text, SERIES_LEVEL, 1);
        while (strcmp(series[at].name, series[count].name) != 0)
            at++;
        count += at == count;
    }
    do {
        for (size_t i = 0; i < count; i++)
            series_add(&series[i], worker, clock_now_ns(), 1);
    } while (count && worker_sleep(worker));
}

void gpu_sample(struct sampler *worker, unsigned in_daemon)
{
    unsigned count = 0;
    struct error err;

    worker_watch(worker, START_LIMIT_NS,
                 "GPU samples are missing: NVML is slow to start; run `sudo nvidia-smi -pm 1` to "
                 "keep the driver ready, and " NVML_STALL_REMEDY);
    int rc = nvml_open(&count, &err);

    /* Only a daemon reports a missing driver here. A launching gpuagent has already done so. */
    if (rc == -ENODEV && in_daemon)
        worker_note(worker, "no GPU samples: %s; " NVML_DAEMON_REMEDY,
                    nvml_is_installed() ? "NVML finds no driver" : "cannot load NVML");
    else if (rc < 0 && rc != -ENODEV)
        worker_note(worker, "no GPU samples: %s", err.message);
    for (unsigned i = 0; rc == 0 && i < MIN(count, MAX_GPUS); i++) {
        if (!sampler_threads_add(worker_pool(worker), sample_one, i))
            worker_note(worker, "GPU samples are missing: the node agent cannot start a thread; "
                                "raise `ulimit -u`");
    }
    if (rc == 0)
        sample_settings(worker, MIN(count, MAX_GPUS));
}
