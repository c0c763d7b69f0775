/* recorder_warn(): warns the user when the process may have no ring to carry a note. */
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

/* Stores the text as the target of a symbolic link, which takes no descriptor and no address space.
 * The link is named by the text's hash, so a thousand processes produce one warning. */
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

/* Whether descriptor 2 is still standard error. The job may have closed it and opened a data file
 * under that number. The real one is gpuagent's or, in a pod, that of the container's first
 * process. */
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

/* Writing to a full pipe would block the job, and to one without a reader would kill it. */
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
