/* The folder may be left over from a run that was killed. So each process publishes a random
 * number, and starts only when the leader's "start" file has that number. */
#include "merge/write/distributed.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"

#define FIRST_POLL_NS NS_PER_MS
#define LONGEST_POLL_NS (100 * NS_PER_MS)
#define PULSES_PER_PATIENCE 10

struct pulse {
    uint64_t number, beats;
};

struct distributed {
    struct path folder;
    int index, size;
    int64_t patience_ns;
    struct pulse pulse;

    pthread_t heart;
    bool has_heart;
    int stop_fd; /* an eventfd that ends the heartbeat's thread */

    uint64_t numbers[]; /* each process's random number, as the leader has seen it */
};

int distributed_index(const struct distributed *team)
{
    return team ? team->index : 0;
}

int distributed_size(const struct distributed *team)
{
    return team ? team->size : 1;
}

struct path distributed_path(const struct distributed *team, int index, const char *kind)
{
    return path_format("%s/%d.%s", team->folder.text, index, kind);
}

int distributed_publish(struct distributed *team, const char *kind, const void *bytes,
                        size_t size_bytes, struct error *err)
{
    return file_replace(distributed_path(team, team->index, kind).text, bytes, size_bytes, 0600,
                        err);
}

/* Reads at most size_bytes of a process's file. Returns the file's size, or -1 if it is not
 * there. */
static int64_t look(const struct distributed *team, int index, const char *kind, void *bytes,
                    size_t size_bytes)
{
    int fd = open(distributed_path(team, index, kind).text, O_RDONLY | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return -1;
    bool is_read = fstat(fd, &status) == 0 && file_read_at(fd, bytes, size_bytes, 0) >= 0;

    close(fd);
    return is_read ? status.st_size : -1;
}

/* Sleeps, a little longer each time. It then opens the folders, since NFS caches that a name is
 * missing until its folder is opened again. */
static void pause_and_refresh(const struct distributed *team, int64_t *poll_ns)
{
    clock_sleep_ns(*poll_ns);
    *poll_ns = MIN(*poll_ns + *poll_ns / 4, LONGEST_POLL_NS);
    close(open(path_directory(team->folder.text).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    close(open(team->folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static void beat(struct distributed *team)
{
    struct error ignored;

    team->pulse.beats++;
    distributed_publish(team, "pulse", &team->pulse, sizeof(team->pulse), &ignored);
}

static void *keep_beating(void *context)
{
    struct distributed *team = context;
    struct pollfd stop = {team->stop_fd, POLLIN, 0};

    while (poll(&stop, 1, (int)(team->patience_ns / PULSES_PER_PATIENCE / NS_PER_MS) + 1) <= 0)
        beat(team);
    return NULL;
}

static int miss(const struct distributed *team, int index, struct error *err)
{
    return error_set(err, -ETIMEDOUT,
                     "process %d of %d did not join at %s within %s; all must run the same "
                     "command, with --out on a file system that they share, or else give --alone",
                     index, team->size, team->folder.text,
                     text_duration((double)team->patience_ns).text);
}

/* The leader's side of joining. */
static int gather(struct distributed *team, struct error *err)
{
    int64_t deadline_ns = clock_now_ns() + team->patience_ns, poll_ns = FIRST_POLL_NS;

    file_remove_directory(team->folder.text);
    /* The others may already be writing into a leftover folder, which then cannot be removed. */
    if (mkdir(team->folder.text, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", team->folder.text);
    for (int index = 1; index < team->size;) {
        if (look(team, index, "pulse", &team->numbers[index], sizeof(uint64_t)) > 0)
            index++;
        else if (clock_now_ns() > deadline_ns)
            return miss(team, index, err);
        else
            pause_and_refresh(team, &poll_ns);
    }
    return distributed_publish(team, "start", team->numbers, (size_t)team->size * sizeof(uint64_t),
                               err);
}

/* The other processes' side. It waits longer than the leader, whose error can say who is
 * missing. */
static int report_in(struct distributed *team, struct error *err)
{
    int64_t deadline_ns = clock_now_ns() + 2 * team->patience_ns, poll_ns = FIRST_POLL_NS;

    while (look(team, 0, "start", team->numbers, (size_t)team->size * sizeof(uint64_t)) < 0 ||
           team->numbers[team->index] != team->pulse.number) {
        if (clock_now_ns() > deadline_ns)
            return miss(team, 0, err);
        if (!file_exists(distributed_path(team, team->index, "pulse").text))
            beat(team);
        pause_and_refresh(team, &poll_ns);
    }
    return 0;
}

int distributed_join(const char *timeline, int index, int size, int64_t patience_ns,
                     struct distributed **out, struct error *err)
{
    struct distributed *team = *out = calloc(1, sizeof(*team) + (size_t)size * sizeof(uint64_t));

    if (!team)
        return error_no_memory(err);
    *team = (struct distributed){
        path_format("%s/.%s.parts", path_directory(timeline).text, path_last_part(timeline)),
        index,
        size,
        patience_ns,
        {hash_random() | 1, 0},
        .stop_fd = eventfd(0, EFD_CLOEXEC)};
    int rc = index ? report_in(team, err) : gather(team, err);

    team->has_heart =
        rc == 0 && team->stop_fd >= 0 && !pthread_create(&team->heart, NULL, keep_beating, team);
    if (team->has_heart)
        return 0;
    distributed_leave(team, NULL);
    *out = NULL;
    return rc < 0 ? rc : error_set(err, -EAGAIN, "cannot start a thread");
}

void distributed_leave(struct distributed *team, const struct error *failure)
{
    struct error ignored;

    if (!team)
        return;
    if (team->has_heart && eventfd_write(team->stop_fd, 1) == 0)
        pthread_join(team->heart, NULL);
    close(team->stop_fd);
    if (!team->index) {
        /* Rename the folder first, so that no process adds a file while it is being removed. */
        struct path gone =
            path_format("%s.%016llx", team->folder.text, (unsigned long long)team->pulse.number);

        file_remove_directory(rename(team->folder.text, gone.text) == 0 ? gone.text
                                                                        : team->folder.text);
    } else if (failure) {
        distributed_publish(team, "failure", failure->message, strlen(failure->message), &ignored);
    }
    free(team);
}

int distributed_disagree(int index, struct error *err)
{
    return error_set(
        err, -ESTALE,
        "process %d has read different input from this one; give all processes the same inputs and "
        "version, and merge a store that is still growing with one process",
        index);
}

int distributed_await(struct distributed *team, int index, const char *kind, void *bytes,
                      size_t size_bytes, struct error *err)
{
    int64_t heard_ns = clock_now_ns(), poll_ns = FIRST_POLL_NS, found_bytes;
    struct pulse last = {0}, pulse = {0};
    struct error failure = {0};

    while ((found_bytes = look(team, index, kind, bytes, size_bytes)) < 0) {
        if (look(team, index, "failure", failure.message, sizeof(failure.message) - 1) >= 0)
            return error_set(err, -EIO, "process %d: %s", index, failure.message);
        if (!file_exists(team->folder.text))
            return error_set(err, -ENOENT, "%s was removed", team->folder.text);
        if (look(team, index, "pulse", &pulse, sizeof(pulse)) > 0 && pulse.beats != last.beats) {
            last = pulse;
            heard_ns = clock_now_ns();
        }
        if (clock_now_ns() - heard_ns > 2 * team->patience_ns)
            return error_set(err, -ETIMEDOUT,
                             "process %d has given no sign of life for %s; see whether it ran out "
                             "of memory or lost its host, and merge again",
                             index, text_duration(2 * (double)team->patience_ns).text);
        pause_and_refresh(team, &poll_ns);
    }
    return found_bytes == (int64_t)size_bytes ? 0 : distributed_disagree(index, err);
}
