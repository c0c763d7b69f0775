#include "merge/exception.h"

#include <string.h>

#include "base/array.h"

static bool has_any(const char *text, const char *const *phrases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcasestr(text, phrases[i]))
            return true;
    }
    return false;
}

enum exception_kind exception_kind_of(const char *text)
{
    /* A job's storage can close a connection or time out too, so the library must be named. */
    static const char *const libraries[] = {"gloo", "nccl", "torch.distributed.Dist"};
    static const char *const losses[] = {
        "closed by",     "reset by peer",         "broken pipe",  "connection refused",
        "socket closed", "remote process exited", "pair closure", "failed to recv",
    };
    static const char *const timeouts[] = {"timed out", "timeout"};

    if (!has_any(text, libraries, ARRAY_LEN(libraries)))
        return EXCEPTION_OWN;
    if (has_any(text, losses, ARRAY_LEN(losses)))
        return EXCEPTION_LOST_PEER;
    return has_any(text, timeouts, ARRAY_LEN(timeouts)) ? EXCEPTION_TIMEOUT : EXCEPTION_OWN;
}
