#include "agent/probe/nccl/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/probe/recorder.h"
#include "agent/probe/symbols.h"
#include "base/array.h"
#include "base/model/settings.h"

#define MAX_VALUE_BYTES 160

struct label *nccl_settings_describe(void)
{
    KEEP_ERRNO;
    int (*get_version)(int *) = (int (*)(int *))symbols_find("ncclGetVersion");
    char text[2048];
    int version = 0, size = 0;

    if (get_version && get_version(&version) == 0)
        size = snprintf(text, sizeof(text), "%s=%d.%d.%d\n", nccl_settings[0], version / 10000,
                        version / 100 % 100, version % 100);
    for (size_t i = 1; i < ARRAY_LEN(nccl_settings) && size < (int)sizeof(text); i++) {
        const char *value = getenv(nccl_settings[i]);

        if (value)
            size +=
                snprintf(text + size, sizeof(text) - (size_t)size, "%s=%.*s\n", nccl_settings[i],
                         (int)MIN(strcspn(value, "\n"), MAX_VALUE_BYTES), value);
    }
    return size ? recorder_intern(text) : NULL;
}
