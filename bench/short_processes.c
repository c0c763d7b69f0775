/* Starts children one after another, each of which records one range, and prints the median time
 * for one in nanoseconds. With the argument "exec" each child runs this program anew. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nvtx3/nvToolsExt.h>

#include "base/clock.h"
#include "base/median.h"

#define CHILDREN 1000

static void record(void)
{
    nvtxRangePushA("work");
    nvtxRangePop();
}

int main(int argc, char **argv)
{
    static double times_ns[CHILDREN];
    const char *mode = argc > 1 ? argv[1] : "fork";

    record();
    if (!strcmp(mode, "child"))
        return 0;
    for (size_t i = 0; i < CHILDREN; i++) {
        int64_t start_ns = clock_now_ns();
        pid_t child = fork();
        int status;

        if (child == 0 && !strcmp(mode, "exec"))
            _exit(execl(argv[0], argv[0], "child", (char *)NULL));
        if (child == 0) {
            record();
            _exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || status)
            return 1;
        times_ns[i] = (double)(clock_now_ns() - start_ns);
    }
    printf("%.0f\n", median_of_reals(times_ns, CHILDREN));
    return 0;
}
