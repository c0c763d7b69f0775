#include "analysis/steps/host_work.h"

#include <string.h>

#include "base/array.h"

#define MAX_WORDS 14

/* The first row with a word that is in the name applies. */
static const struct {
    enum host_work work;
    const char *words[MAX_WORDS];
} kinds[] = {
    {HOST_PROFILER,
     {" start_trace", " stop_trace", "ProfilerStart", "ProfilerStop", "torch/profiler/profiler.py",
      "Activity Buffer Request", "Buffer Flush"}},
    {HOST_SYNC,
     {"DeviceSynchronize", "StreamSynchronize", "EventSynchronize", "CtxSynchronize",
      "ThreadSynchronize", "block_until_ready"}},
    {HOST_COPY, {"cudaMemcpy", "cuMemcpy", "hipMemcpy"}},
    {HOST_ALLOCATION,
     {"cudaMalloc", "cudaFree", "cudaHostAlloc", "cudaHostRegister", "cuMemAlloc", "cuMemFree",
      "hipMalloc", "hipFree", "empty_cache"}},
    {HOST_GARBAGE, {"garbage collect", "garbage_collect", "gc.collect", "Python GC"}},
    /* Not "checkpoint" alone, which is also the name for recomputing activations. */
    {HOST_CHECKPOINT,
     {"torch.save", "distributed.checkpoint.save", "distributed.checkpoint.async_save",
      "safetensors.save", "save_checkpoint", "save checkpoint", "save-checkpoint",
      "write_checkpoint", "write checkpoint", "checkpoint_save", "save_ckpt"}},
    {HOST_COMPILER, {"dynamo_timed", "compile_inner", "backend_compile", "autotun"}},
    {HOST_LOGGING, {"logging", "logger", "log_", "wandb", "tensorboard", "metrics"}},
    {HOST_MODEL,
     {"forward", "backward", "optimizer", "model", "train", "step", "epoch", "comput", "work",
      "layer", "loss", "infer", "generate"}},
};

enum host_work host_work_of(const char *name)
{
    if (!strcasecmp(name, "gc"))
        return HOST_GARBAGE;
    /* torch.profiler names a function like "torch/serialization.py(945): save". */
    if (strstr(name, "torch/") && strstr(name, "): save") &&
        (strstr(name, "/serialization.py") || strstr(name, "/checkpoint/")))
        return HOST_CHECKPOINT;
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        for (const char *const *word = kinds[i].words; *word; word++) {
            if (strcasestr(name, *word))
                return kinds[i].work;
        }
    }
    return HOST_OTHER;
}
