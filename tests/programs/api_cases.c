/* Uses clustertrace.h in the way that its argument names. It is C++ as well as C. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clustertrace.h"

static void *end_elsewhere(void *range)
{
    clustertrace_end(*(clustertrace_range *)range);
    return NULL;
}

static void work(const char *name)
{
    CLUSTERTRACE_SCOPE(name);
    CLUSTERTRACE_SCOPE("inner");
}

static void ranges(void)
{
    clustertrace_range handed_over = clustertrace_begin_async("handed over");
    pthread_t thread;

    work("outer");
    clustertrace_mark("\"here\"");
    clustertrace_end(clustertrace_begin(NULL));
    pthread_create(&thread, NULL, end_elsewhere, &handed_over);
    pthread_join(thread, NULL);
}

static void steps(void)
{
    char name[32];

    for (int i = 0; i < 6; i++) {
        snprintf(name, sizeof(name), "work %d", i);
        clustertrace_step(i == 2 ? 2 : CLUSTERTRACE_NEXT_STEP);
        work(name);
    }
    fflush(stdout);
    if (fork() == 0)
        exit(0);
    wait(NULL);
}

static void windows(void)
{
    clustertrace_mark("first");
    clustertrace_start();
    clustertrace_mark("warm-up");
    clustertrace_reset();
    clustertrace_mark("kept");
    clustertrace_stop();
    printf("%d", clustertrace_is_recording());
    clustertrace_mark("paused");
    clustertrace_start();
    clustertrace_mark("resumed");
}

int main(int argc, char **argv)
{
    errno = EDOM;
    int is_recording = clustertrace_is_recording();

    if (errno != EDOM || argc != 2)
        return 1;
    printf("%d", is_recording);
    if (!strcmp(argv[1], "ranges"))
        ranges();
    else if (!strcmp(argv[1], "steps"))
        steps();
    else
        windows();
    return 0;
}
