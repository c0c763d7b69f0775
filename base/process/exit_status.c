#include "base/process/exit_status.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
#define STAT_FIELD_STATE 3
#define STAT_FIELD_FLAGS 9
#define STAT_FIELD_EXIT_CODE 52
#define FLAG_EXITING 4

/* Older kernel headers lack these and struct pidfd_info. The values are the same on all
 * architectures. */
#define CALL_PIDFD_OPEN 434
#define INFO_EXIT 8

struct pidfd_exit_info {
    uint64_t mask, cgroup;
    uint32_t ids[11];
    int32_t wait_status;
};

#define GET_INFO _IOWR(0xff, 11, struct pidfd_exit_info)

uint64_t process_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

int process_watch(int pid)
{
    return (int)syscall(CALL_PIDFD_OPEN, pid, 0);
}

struct stat_line {
    char text[2048];
};

/* Returns a field, or NULL if it is missing. Counts from the end of the program's name, which may
 * itself contain spaces and parentheses. */
static const char *stat_field(const struct stat_line *line, int wanted)
{
    const char *at = strrchr(line->text, ')');

    for (int field = STAT_FIELD_STATE; at && field <= wanted; field++)
        at = strchr(at + 1, ' ');
    return at ? at + 1 : NULL;
}

static struct stat_line read_stat(int pid)
{
    struct stat_line line;

    /* After a failure the text is empty. */
    file_read_text(path_format("/proc/%d/stat", pid).text, line.text, sizeof(line.text));
    return line;
}

bool process_is_running(int pid)
{
    struct stat_line line = read_stat(pid);
    const char *state = stat_field(&line, STAT_FIELD_STATE);

    return state && *state != 'Z';
}

static enum process_state state_in_proc(int pid, int *wait_status)
{
    struct stat_line line = read_stat(pid);
    const char *flags = stat_field(&line, STAT_FIELD_FLAGS);
    const char *code = stat_field(&line, STAT_FIELD_EXIT_CODE);

    if (flags && !(strtoul(flags, NULL, 10) & FLAG_EXITING))
        return PROCESS_RUNNING;
    if (!code)
        return PROCESS_UNKNOWN;
    *wait_status = (int)strtol(code, NULL, 10);
    return PROCESS_ENDED;
}

enum process_state process_state(int pid, int watch, int *wait_status)
{
    struct pidfd_exit_info info = {.mask = INFO_EXIT};
    enum process_state state = state_in_proc(pid, wait_status);

    /* The pidfd is asked last and wins, since /proc may have described a new process with the same
     * pid. */
    if (watch < 0 || ioctl(watch, GET_INFO, &info) < 0 || !(info.mask & INFO_EXIT))
        return state;
    *wait_status = info.wait_status;
    return PROCESS_ENDED;
}
