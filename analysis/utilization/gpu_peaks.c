#include "analysis/utilization/gpu_peaks.h"

#include <ctype.h>
#include <string.h>

#include "base/array.h"

/* The first match wins. The figures are those that PyTorch's Inductor, torchtitan, Lightning,
 * InferSim and Stas Bekman's "Machine Learning Engineering" quote. An MI250X is one of its two
 * dies, which is what HIP calls a device. */
static const struct gpu_peaks models[] = {
    /* model, TFLOP/s in {fp64, fp32, tf32, fp16, bf16, fp8, fp4}, memory, its rate, link */
    {"GB300", {1.3, 80, 1250, 2500, 2500, 5000, 15000}, 279, 8000, 900},
    {"GB200", {40, 80, 1250, 2500, 2500, 5000, 10000}, 186, 8000, 900},
    {"B300", {0, 80, 1125, 2250, 2250, 4500, 12600}, 288, 8000, 900},
    {"B200", {37, 75, 1125, 2250, 2250, 4500, 9000}, 180, 7700, 900},
    {"GH200", {67, 67, 494.5, 989, 989, 1979, 0}, 96, 4000, 450},
    {"H200 NVL", {60, 60, 420, 840, 840, 1680, 0}, 141, 4800, 450},
    {"H200", {67, 67, 494.5, 989, 989, 1979, 0}, 141, 4800, 450},
    {"H20-3e", {1, 44, 74, 148, 148, 296, 0}, 141, 4800, 450},
    {"H20", {1, 44, 74, 148, 148, 296, 0}, 96, 4096, 450},
    {"H100 NVL", {60, 60, 417.5, 835.5, 835.5, 1671, 0}, 94, 3900, 300},
    {"H100 PCIe", {51, 51.2, 378, 756, 756, 1513, 0}, 80, 2000, 300},
    {"H100", {67, 67, 494.5, 989, 989, 1979, 0}, 80, 3350, 450},
    {"H800", {0, 67, 494.5, 989, 989, 1979, 0}, 80, 3430, 200},
    {"L40S", {0, 91.6, 183, 362, 362, 733, 0}, 48, 860, 0},
    {"A100 80GB PCIe", {19.5, 19.5, 156, 312, 312, 0, 0}, 80, 1940, 300},
    {"A100-SXM4-80GB", {19.5, 19.5, 156, 312, 312, 0, 0}, 80, 2039, 300},
    {"A100-SXM4-40GB", {19.5, 19.5, 156, 312, 312, 0, 0}, 40, 1555, 300},
    {"A100", {19.5, 19.5, 156, 312, 312, 0, 0}, 0, 0, 0},
    {"V100S", {8.2, 16.4, 0, 130, 0, 0, 0}, 32, 1134, 0},
    {"V100-PCIE", {7, 14, 0, 112, 0, 0, 0}, 0, 900, 0},
    {"V100", {7.8, 15.7, 0, 125, 0, 0, 0}, 0, 900, 150},
    {"MI355X", {78.6, 157.3, 0, 2516.6, 2516.6, 5033.2, 10100}, 288, 8000, 535.5},
    {"MI350X", {72.1, 144.2, 0, 2309.6, 2309.6, 4614, 0}, 288, 8000, 535.5},
    {"MI325X", {163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 0}, 256, 6000, 448},
    {"MI300X", {163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 0}, 192, 5300, 448},
    {"MI250X", {47.85, 47.85, 0, 191.5, 191.5, 0, 0}, 64, 1600, 0},
};

/* These are slower than the model that their name would match. */
static const char *const lesser[] = {"MIG", "GRID", "H800 PCIe"};

const char *precision_name(enum precision precision)
{
#define X(id, name, bytes) name,
    static const char *const names[] = {PRECISION_TABLE(X) NULL};
#undef X

    return names[precision];
}

double precision_bytes(enum precision precision)
{
#define X(id, name, bytes) bytes,
    static const double sizes[] = {PRECISION_TABLE(X) 2};
#undef X

    return sizes[precision];
}

const struct gpu_peaks *gpu_peaks_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(lesser); i++) {
        if (strstr(name, lesser[i]))
            return NULL;
    }
    for (size_t i = 0; i < ARRAY_LEN(models); i++) {
        const char *at = strcasestr(name, models[i].model);

        /* An RTX A1000 is not an A100. */
        if (at && !isdigit((unsigned char)at[strlen(models[i].model)]))
            return &models[i];
    }
    return NULL;
}

double gpu_peak_flops_per_s(const struct gpu_peaks *gpu, enum precision precision)
{
    if (!gpu)
        return 0;
    return 1e12 * gpu->tflops[precision == PRECISION_UNKNOWN ? PRECISION_FP16 : precision];
}
