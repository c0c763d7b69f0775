/* The peak rates of GPU models, from their makers' data sheets, without sparsity. Pure;
 * thread-safe. */
#ifndef ANALYSIS_UTILIZATION_GPU_PEAKS_H
#define ANALYSIS_UTILIZATION_GPU_PEAKS_H

/* X(identifier, name, bytes of one element) */
#define PRECISION_TABLE(X) \
    X(FP64, "fp64", 8)     \
    X(FP32, "fp32", 4)     \
    X(TF32, "tf32", 4)     \
    X(FP16, "fp16", 2)     \
    X(BF16, "bf16", 2)     \
    X(FP8, "fp8", 1)       \
    X(FP4, "fp4", 0.5)

enum precision {
#define X(id, name, bytes) PRECISION_##id,
    PRECISION_TABLE(X)
#undef X
    PRECISION_UNKNOWN,
};

/* Returns NULL for PRECISION_UNKNOWN. */
const char *precision_name(enum precision precision);

/* An unknown precision counts as 16 bits, here and in gpu_peak_flops_per_s(). */
double precision_bytes(enum precision precision);

/* A figure of 0 is unknown, or not supported by that GPU. */
struct gpu_peaks {
    const char *model; /* a part of the name that its driver reports */
    double tflops[PRECISION_UNKNOWN];
    double memory_gb, memory_gb_per_s;
    double link_gb_per_s; /* to the host's other GPUs, in one direction */
};

/* Takes a name such as "NVIDIA H100 80GB HBM3". Returns NULL for a model that is not in the table,
 * and for a share of a GPU, such as a MIG instance. */
const struct gpu_peaks *gpu_peaks_find(const char *name);

/* Returns 0 if it is unknown. `gpu` may be NULL. */
double gpu_peak_flops_per_s(const struct gpu_peaks *gpu, enum precision precision);

#endif
