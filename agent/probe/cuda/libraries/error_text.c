#include "agent/probe/cuda/libraries/error_text.h"

#include "base/array.h"

/* The headers of early CUDA 12 lack these names, while a later library may return the codes. */
enum {
    RESULT_MIG_NOT_SUPPORTED = 43,
    RESULT_SLI_NOT_SUPPORTED = 44,
    RESULT_WSL_NOT_SUPPORTED = 45,
};

struct cupti_explanation {
    int results[3]; /* padded with CUPTI_SUCCESS */
    const char *cause;
    const char *remedy;
};

static const struct cupti_explanation explanations[] = {
    {{CUPTI_ERROR_NOT_INITIALIZED, CUPTI_ERROR_UNKNOWN},
     "CUPTI found no working driver, or one older than itself",
     "check that nvidia-smi works here, or set CLUSTERTRACE_CUPTI to an older libcupti"},
    {{CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, CUPTI_ERROR_DISABLED},
     "another tool, such as nsys, ncu or cuda-gdb, is using CUPTI",
     "run one tool at a time"},
    {{CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES},
     "the driver or the hypervisor restricts profiling",
     "ask the administrator to allow it (NVreg_RestrictProfilingToAdminUsers=0)"},
    {{CUPTI_ERROR_HARDWARE_BUSY},
     "another program holds the GPU's profiling hardware",
     "stop it, or for DCGM run `dcgmi profile --pause`"},
    {{CUPTI_ERROR_INVALID_DEVICE},
     "this CUPTI does not know the GPU",
     "set CLUSTERTRACE_CUPTI to a newer libcupti"},
    {{CUPTI_ERROR_NOT_COMPATIBLE, CUPTI_ERROR_INVALID_KIND, CUPTI_ERROR_NOT_SUPPORTED},
     "CUPTI does not support the request here, or it conflicts with another tool's",
     "stop other profilers, or set CLUSTERTRACE_CUPTI to a newer libcupti"},
    {{CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED},
     "CUPTI cannot follow unified memory on this system",
     "if the job uses it, run on Linux itself with the nvidia-uvm module loaded"},
    {{CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED_ON_DEVICE},
     "CUPTI cannot follow unified memory on this GPU",
     "if the job uses it, choose another GPU with CUDA_VISIBLE_DEVICES"},
    {{CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED_ON_NON_P2P_DEVICES},
     "CUPTI cannot follow unified memory among GPUs that lack peer access",
     "if the job uses it, set CUDA_VISIBLE_DEVICES to one GPU, or to peers"},
    {{CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED_WITH_MPS},
     "CUPTI cannot follow unified memory under MPS",
     "if the job uses it, run without MPS"},
    {{CUPTI_ERROR_OUT_OF_MEMORY},
     "CUPTI has no memory for its buffers",
     "leave some GPU and host memory free"},
    {{CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED},
     "CUPTI cannot trace this virtual GPU",
     "ask the administrator to enable profiling for it, or use a whole GPU"},
    {{CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED},
     "CUPTI cannot trace a GPU in confidential computing mode",
     "use a GPU with that mode off"},
    {{CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED},
     "CUPTI cannot trace a mining (CMP) GPU",
     "use another GPU"},
    {{RESULT_MIG_NOT_SUPPORTED},
     "CUPTI cannot trace this MIG instance",
     "use a whole GPU, or set CLUSTERTRACE_CUPTI to a newer libcupti"},
    {{RESULT_SLI_NOT_SUPPORTED}, "CUPTI cannot trace GPUs joined by SLI", "turn SLI off"},
    {{RESULT_WSL_NOT_SUPPORTED},
     "CUPTI cannot trace this GPU under WSL",
     "update the Windows driver, or run on Linux itself"},
};

static const struct cupti_explanation otherwise = {
    .cause = "CUPTI failed unexpectedly",
    .remedy = "set CLUSTERTRACE_CUPTI to the libcupti of the job's CUDA version",
};

static const struct cupti_explanation *explain(CUptiResult result)
{
    for (size_t row = 0; row < ARRAY_LEN(explanations); row++) {
        for (size_t i = 0; i < ARRAY_LEN(explanations[row].results); i++) {
            if (explanations[row].results[i] == (int)result)
                return &explanations[row];
        }
    }
    return &otherwise;
}

int cupti_result_check(CUptiResult result, const char *source, struct error *err)
{
    if (result == CUPTI_SUCCESS)
        return 0;
    const struct cupti_explanation *explanation = explain(result);

    return error_set(err, -EIO, "%s (%s gave %d); %s", explanation->cause, source, (int)result,
                     explanation->remedy);
}
