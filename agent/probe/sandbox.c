/* Turns the probe off in a process that puts itself under seccomp. Such a filter may kill it for
 * any system call of ours, also for one that asks about the filter, and strict mode forbids reading
 * the clock. So the only safe moment to find out is before, in the job's own call of prctl(). */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/recorder.h"

/* A filter stays through exec, after which the probe could not tell it from a container's. The
 * value is emptied in place, which is safe beside other threads' getenv(). */
static void hide_trace_from_later_programs(void)
{
    char *directory = getenv(RING_DIRECTORY_VARIABLE);

    if (directory)
        *directory = '\0';
}

PROBE_EXPORT int prctl(int option, ...)
{
    unsigned long arguments[4];
    va_list args;

    va_start(args, option);
    for (size_t i = 0; i < 4; i++)
        arguments[i] =
            va_arg(args, unsigned long); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(args);

    /* A filter of NULL only asks whether the kernel has seccomp. */
    bool sets_filter =
        option == PR_SET_SECCOMP && (arguments[0] == SECCOMP_MODE_STRICT || arguments[1]);

    /* libseccomp makes the seccomp system call itself, which cannot be seen from here. But the
     * kernel has it give up new privileges first. */
    if (sets_filter || option == PR_SET_NO_NEW_PRIVS)
        recorder_turn_off();
    if (sets_filter && recorder_is_off())
        hide_trace_from_later_programs();
    return (int)syscall(SYS_prctl, option, arguments[0], arguments[1], arguments[2], arguments[3]);
}
