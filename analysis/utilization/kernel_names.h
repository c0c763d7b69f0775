/* What the name of a kernel or of a tensor's type says about the arithmetic. Pure; thread-safe. */
#ifndef ANALYSIS_UTILIZATION_KERNEL_NAMES_H
#define ANALYSIS_UTILIZATION_KERNEL_NAMES_H

#include <stdbool.h>

#include "analysis/utilization/gpu_peaks.h"

/* Whether the kernel computes a matrix product, a convolution or attention. */
bool kernel_name_is_product(const char *name);

/* The precision in which such a kernel multiplies. PRECISION_FP32 excludes TF32. */
enum precision kernel_name_precision(const char *name);

/* Whether the kernel is built for NVIDIA's Ampere or later, all of which have tensor cores. */
bool kernel_name_implies_tensor_cores(const char *name);

/* Takes one of PyTorch's "Input type", such as "c10::BFloat16". A float may be multiplied as
 * TF32. */
enum precision tensor_type_precision(const char *type);

#endif
