/* NVIDIA's management library (NVML), loaded at run time. The driver includes the library but not
 * its header, so the parts that we use are declared here. tests/fakes/nvml/declarations.c checks
 * them against nvml.h. */
#ifndef AGENT_SAMPLE_NVML_H
#define AGENT_SAMPLE_NVML_H

#include <stdbool.h>

#include "base/error.h"

/* X(identifier, value, name in nvml.h) */
#define NVML_CONSTANT_TABLE(X)                                           \
    X(OK, 0, NVML_SUCCESS)                                               \
    X(BAD_ARGUMENT, 2, NVML_ERROR_INVALID_ARGUMENT)                      \
    X(UNSUPPORTED, 3, NVML_ERROR_NOT_SUPPORTED)                          \
    X(FORBIDDEN, 4, NVML_ERROR_NO_PERMISSION)                            \
    X(NO_DRIVER, 9, NVML_ERROR_DRIVER_NOT_LOADED)                        \
    X(NO_FUNCTION, 13, NVML_ERROR_FUNCTION_NOT_FOUND)                    \
    X(GPU_LOST, 15, NVML_ERROR_GPU_IS_LOST)                              \
    X(NEEDS_RESET, 16, NVML_ERROR_RESET_REQUIRED)                        \
    X(BLOCKED, 17, NVML_ERROR_OPERATING_SYSTEM)                          \
    X(MISMATCH, 18, NVML_ERROR_LIB_RM_VERSION_MISMATCH)                  \
    X(SM_CLOCK, 1, NVML_CLOCK_SM)                                        \
    X(MEMORY_CLOCK, 2, NVML_CLOCK_MEM)                                   \
    X(PCIE_SENT, 0, NVML_PCIE_UTIL_TX_BYTES)                             \
    X(PCIE_RECEIVED, 1, NVML_PCIE_UTIL_RX_BYTES)                         \
    X(NVLINK_SENT, 138, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX)           \
    X(NVLINK_RECEIVED, 139, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX)       \
    X(POWER_NOW, 186, NVML_FI_DEV_POWER_INSTANT)                         \
    X(TYPE_UINT, 1, NVML_VALUE_TYPE_UNSIGNED_INT)                        \
    X(TYPE_ULONG, 2, NVML_VALUE_TYPE_UNSIGNED_LONG)                      \
    X(TYPE_ULONG_LONG, 3, NVML_VALUE_TYPE_UNSIGNED_LONG_LONG)            \
    X(POWER_CAP, 0x4, nvmlClocksThrottleReasonSwPowerCap)                \
    X(SLOWDOWN, 0x8, nvmlClocksThrottleReasonHwSlowdown)                 \
    X(DRIVER_THERMAL, 0x20, nvmlClocksThrottleReasonSwThermalSlowdown)   \
    X(HARDWARE_THERMAL, 0x40, nvmlClocksThrottleReasonHwThermalSlowdown) \
    X(POWER_BRAKE, 0x80, nvmlClocksThrottleReasonHwPowerBrakeSlowdown)   \
    X(UUID_BYTES, 96, NVML_DEVICE_UUID_V2_BUFFER_SIZE)

enum {
#define X(id, value, theirs) ML_##id = value,
    NVML_CONSTANT_TABLE(X)
#undef X
};

struct nvmlDevice_st;
typedef struct nvmlDevice_st *nvml_device;

struct nvml_utilisation {
    unsigned gpu, memory;
};

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

#define ML_MEMORY_V2 (2u << 24 | (unsigned)sizeof(struct nvml_memory_v2))

struct nvml_field {
    unsigned id, scope;
    long long time_us, latency_us;
    unsigned type, result;
    union {
        unsigned narrow;
        unsigned long long wide;
    };
};

/* X(member, function, parameters). All return a result code. */
#define NVML_FUNCTION_TABLE(X)                                                                     \
    X(init, nvmlInit_v2, (void))                                                                   \
    X(count, nvmlDeviceGetCount_v2, (unsigned *))                                                  \
    X(device, nvmlDeviceGetHandleByIndex_v2, (unsigned, nvml_device *))                            \
    X(uuid, nvmlDeviceGetUUID, (nvml_device, char *, unsigned))                                    \
    X(name, nvmlDeviceGetName, (nvml_device, char *, unsigned))                                    \
    X(driver, nvmlSystemGetDriverVersion, (char *, unsigned))                                      \
    X(power, nvmlDeviceGetPowerUsage, (nvml_device, unsigned *))                                   \
    X(energy, nvmlDeviceGetTotalEnergyConsumption, (nvml_device, unsigned long long *))            \
    X(utilisation, nvmlDeviceGetUtilizationRates, (nvml_device, struct nvml_utilisation *))        \
    X(memory, nvmlDeviceGetMemoryInfo, (nvml_device, struct nvml_memory *))                        \
    X(memory_v2, nvmlDeviceGetMemoryInfo_v2, (nvml_device, struct nvml_memory_v2 *))               \
    X(clock, nvmlDeviceGetClockInfo, (nvml_device, unsigned, unsigned *))                          \
    X(reasons, nvmlDeviceGetCurrentClocksEventReasons, (nvml_device, unsigned long long *))        \
    X(old_reasons, nvmlDeviceGetCurrentClocksThrottleReasons, (nvml_device, unsigned long long *)) \
    X(pcie, nvmlDeviceGetPcieThroughput, (nvml_device, unsigned, unsigned *))                      \
    X(fields, nvmlDeviceGetFieldValues, (nvml_device, int, struct nvml_field *))

/* A function that the library lacks is NULL. */
struct nvml_library {
#define X(member, function, parameters) unsigned(*member) parameters;
    NVML_FUNCTION_TABLE(X)
#undef X
};

extern struct nvml_library nvml_functions;

/* Calls a function of the table, once nvml_open() has succeeded. */
#define NVML_CALL(member, ...) \
    (nvml_functions.member ? nvml_functions.member(__VA_ARGS__) : (unsigned)ML_NO_FUNCTION)

#define NVML_STALL_REMEDY "check that nvidia-smi answers, and look for Xid errors in `dmesg`"

/* The remedy for a daemon that has no NVML, or whose NVML finds no driver. */
#define NVML_DAEMON_REMEDY                                                                       \
    "give the daemon's container NVIDIA's runtime (the chart's agent.runtimeClassName), or the " \
    "driver's libraries and devices (agent.driverLibraries and agent.privileged)"

/* Whether the library can be loaded. It does not call the driver, and so cannot hang. */
bool nvml_is_installed(void);

/* Loads and initialises NVML, which can take seconds, and never shuts it down. -ENODEV means that
 * the host has no NVIDIA driver. Any thread may call it, any number of times. */
int nvml_open(unsigned *gpu_count, struct error *err);

/* Returns 0 for success. Otherwise sets "CAUSE (NVML gave CODE); REMEDY" and returns -EIO. */
int nvml_check(unsigned result, struct error *err);

#endif
