#include "analysis/utilization/kernel_names.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

/* `words` are separated by '|'. Case does not matter. */
static bool has_any(const char *name, const char *words)
{
    for (const char *word = words; *word; word += *word == '|') {
        char one[32];
        size_t size = strcspn(word, "|");

        text_copy(one, MIN(size + 1, sizeof(one)), word);
        if (strcasestr(name, one))
            return true;
        word += size;
    }
    return false;
}

/* Most kernels of the library FBGEMM look up embeddings, so its name does not count. */
static bool has_gemm(const char *name)
{
    for (const char *at = name; (at = strcasestr(at, "gemm")); at++) {
        if (at - name < 2 || strncasecmp(at - 2, "fb", 2) != 0)
            return true;
    }
    return false;
}

bool kernel_name_is_product(const char *name)
{
    /* Inductor names its elementwise kernels and reductions after the operators around them. */
    if (has_any(name, "triton_poi_|triton_per_|triton_red_|Offsets|finalize"))
        return false;
    return has_gemm(name) ||
           has_any(name, "gemv|matmul|bmm_|nvjet|Cijk_|xmma|triton_tem_|"
                         "scudnn|884cudnn|88cudnn|16cudnn|fprop|dgrad|wgrad|convolve|winograd|"
                         "AsmConv|naive_conv|flash_fwd|flash_bwd|fmha|attention|attn|sdpa");
}

enum precision kernel_name_precision(const char *name)
{
    /* The first match wins, since a name also gives the wider type of its sums or its output. */
    static const struct {
        enum precision precision;
        const char *words;
    } rules[] = {
        {PRECISION_FP4, "e2m1e2m1|e2m1_e2m1|nvfp4"},
        {PRECISION_FP8, "e4m3|e5m2|fp8|nvjet_q|_F8BS_|_F8NBS_"},
        {PRECISION_BF16, "bf16|bfloat16|nvjet_t|_BBS_"},
        {PRECISION_FP16, "f16|fp16|half|hgemm|h884|h1688|h16816|nvjet_h|_HHS_"},
        {PRECISION_TF32, "tf32|tensorop_s1688|nvjet_sss"},
        {PRECISION_FP64, "dgemm|d884|f64f64"},
        {PRECISION_FP32, "_sgemm|_scudnn|f32f32_f32f32|_engine<float|cutlassF_f32|cutlassB_f32"},
    };

    /* From CUDA 13 on, cuBLAS puts the architecture before the types: nvjet_sm90_tst. */
    const char *types =
        text_after(name, "nvjet_sm") ? strchr(name + strlen("nvjet_sm"), '_') : NULL;
    char shortened[16];

    if (types) {
        snprintf(shortened, sizeof(shortened), "nvjet%.4s", types);
        name = shortened;
    }
    for (size_t i = 0; i < ARRAY_LEN(rules); i++) {
        if (has_any(name, rules[i].words))
            return rules[i].precision;
    }
    return PRECISION_UNKNOWN;
}

bool kernel_name_implies_tensor_cores(const char *name)
{
    return has_any(name, "ampere_|sm80_|sm86_|sm89_|sm90_|sm100_|sm120_|cutlass_80_");
}

enum precision tensor_type_precision(const char *type)
{
    if (has_any(type, "Float4"))
        return PRECISION_FP4;
    if (has_any(type, "Float8"))
        return PRECISION_FP8;
    if (!strcmp(type, "c10::BFloat16"))
        return PRECISION_BF16;
    if (!strcmp(type, "c10::Half"))
        return PRECISION_FP16;
    if (!strcmp(type, "float"))
        return PRECISION_FP32;
    return strcmp(type, "double") ? PRECISION_UNKNOWN : PRECISION_FP64;
}
