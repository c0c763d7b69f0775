#include "base/cli/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#define QUIET_NS NS_PER_S
#define REDRAW_NS (200 * NS_PER_MS)
#define MAX_COLUMNS 120

static _Thread_local struct {
    bool is_open;
    const char *stage;
    int64_t quiet_until_ns, next_ns;
    int shown_columns;

    const void *owner; /* NULL while bytes are counted */
    int64_t total, done, begun_ns;
} progress;

/* A background job must not write over the shell's prompt. */
static bool is_in_foreground(void)
{
    pid_t group = tcgetpgrp(STDERR_FILENO);
    return group <= 0 || group == getpgrp();
}

/* Erases with spaces, which works on any terminal. Leaves the last column empty, since some
 * terminals wrap there. */
static void show(const char *text)
{
    struct winsize window = {0};
    char line[MAX_COLUMNS + 3];
    int most = MAX_COLUMNS;

    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col)
        most = MIN(most, window.ws_col - 1);
    int columns = MIN((int)strlen(text), most);
    int size = snprintf(line, sizeof(line), "\r%-*.*s%s", MIN(progress.shown_columns, most),
                        columns, text, *text ? "" : "\r");

    if (is_in_foreground())
        file_write_all(STDERR_FILENO, line, (size_t)size);
    progress.shown_columns = columns;
}

static void draw(int64_t now_ns)
{
    double done = (double)MIN(progress.done, progress.total), total = (double)progress.total;
    double per_s = done * NS_PER_S / (double)MAX(now_ns - progress.begun_ns, 1);
    long long left_s = (long long)MIN((total - done) / per_s + 0.999, 1e9);
    struct quantity speed = progress.owner ? text_count((int64_t)per_s) : text_rate(per_s);
    char text[2 * MAX_COLUMNS];

    snprintf(text, sizeof(text), "clustertrace: %s, %d%%, %s%s, %lld:%02lld left", progress.stage,
             (int)(100 * done / total), speed.text, progress.owner ? " events/s" : "", left_s / 60,
             left_s % 60);
    show(text);
}

void progress_open(void)
{
    progress.is_open = isatty(STDERR_FILENO);
    progress.quiet_until_ns = clock_now_ns() + QUIET_NS;
}

void progress_close(void)
{
    progress_stage(NULL);
    progress.is_open = false;
}

void progress_clear(void)
{
    if (progress.shown_columns)
        show("");
}

void progress_stage(const char *name)
{
    progress_clear();
    progress.stage = name;
    progress.total = 0;
    progress.next_ns = progress.quiet_until_ns;
}

void progress_begin_events(const void *owner, int64_t total)
{
    if (!progress.is_open || !progress.stage)
        return;
    progress.owner = owner;
    progress.total = total;
    progress.done = 0;
    progress.begun_ns = clock_now_ns();
}

void progress_add_events(const void *owner, int64_t count)
{
    if (progress.total <= 0 || owner != progress.owner || count <= 0)
        return;
    int64_t now_ns = clock_now_ns();

    progress.done += count;
    if (now_ns < progress.next_ns)
        return;
    progress.next_ns = now_ns + REDRAW_NS;
    draw(now_ns);
}

void progress_begin_bytes(int64_t total_bytes)
{
    progress_begin_events(NULL, total_bytes);
}

void progress_add_bytes(int64_t size_bytes)
{
    progress_add_events(NULL, size_bytes);
}
