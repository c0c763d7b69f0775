/* Checks that NVML can read every GPU, as the sampler needs. */
#include "agent/sample/nvml.h"

#include "agent/doctor/check.h"
#include "base/text.h"

static unsigned query(unsigned index)
{
    struct nvml_memory memory;
    nvml_device device;
    unsigned result = NVML_CALL(device, index, &device);

    if (result == ML_OK)
        result = NVML_CALL(memory, device, &memory);
    return result == ML_UNSUPPORTED ? ML_OK : result;
}

struct check_result check_nvml(const struct checked_run *plan)
{
    struct error err;
    unsigned count = 0;
    int rc = nvml_open(&count, &err);

    (void)plan;
    if (rc == -ENODEV)
        return check_result(VERDICT_SKIPPED, "needs a working driver");
    if (rc < 0)
        return check_result(VERDICT_FAILED, "%s", err.message);
    for (unsigned i = 0; i < count; i++) {
        if (nvml_check(query(i), &err) < 0)
            return check_result(VERDICT_FAILED, "GPU %u: %s", i, err.message);
    }
    return check_result(VERDICT_OK, "%u GPU%s", count, text_plural(count));
}
