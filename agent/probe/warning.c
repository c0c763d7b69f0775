/* Tells the user something when there may be no ring to carry a note. */
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/probe/recorder.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"

/* A link's target holds the text, since making one takes no descriptor and no address space. Its
 * name comes from the text, so that a thousand processes say it once. */
static bool leave_for_agent(const char *text)
{
    const char *directory = getenv(RING_DIRECTORY_VARIABLE);
    const char *launch = getenv(RING_LAUNCH_VARIABLE);

    if (!directory || !launch)
        return false;
    struct path link = path_format("%s/%s.%016llx" RING_WARNING_SUFFIX, directory, launch,
                                   (unsigned long long)hash_string(text));

    return symlink(text, link.text) == 0 || errno == EEXIST;
}

/* A job may have closed descriptor 2, and opened its data under that number. The true standard
 * error is gpuagent's, or in a pod that of the container's first process. */
static bool has_standard_error(void)
{
    const char *expected = getenv(RING_STDERR_VARIABLE);
    struct stat own, first;

    if (fstat(STDERR_FILENO, &own) < 0)
        return false;
    if (expected)
        return !strcmp(expected, ring_file_identity(&own).text);
    return stat("/proc/1/fd/2", &first) == 0 && first.st_dev == own.st_dev &&
           first.st_ino == own.st_ino;
}

/* A full pipe would stop the job, and one without a reader would kill it. */
static bool standard_error_is_ready(void)
{
    struct pollfd poller = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&poller, 1, 0) == 1 && poller.revents == POLLOUT;
}

void recorder_warn(const char *format, ...)
{
    KEEP_ERRNO;
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(args);
    if (!leave_for_agent(text) && has_standard_error() && standard_error_is_ready())
        log_warning("%s", text);
}
