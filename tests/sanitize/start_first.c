/* Preloaded behind the runtime, and initialised before any other library. The runtime otherwise
 * starts at the first malloc(), and deadlocks if that is inside gettext, as it is in pgrep. */
#include <stdlib.h>

__attribute__((constructor)) static void start_runtime(void)
{
    void *volatile memory = malloc(1);

    free(memory);
}
