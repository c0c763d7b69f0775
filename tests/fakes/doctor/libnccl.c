/* A stand-in NCCL whose version is STANDIN_NCCL_VERSION. Without that, it tells none. */
#include <stdlib.h>

int ncclGetVersion(int *version)
{
    const char *given = getenv("STANDIN_NCCL_VERSION");

    if (!given)
        return 3;
    *version = (int)strtol(given, NULL, 10);
    return 0;
}
