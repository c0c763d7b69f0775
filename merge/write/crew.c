/* The folder may be left from a run that was killed. So each process shows a random number of its
 * own, and starts only when the leader has answered with that. */
#include "merge/write/crew.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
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

struct crew {
    struct path folder;
    int index, size;
    int64_t patience_ns;
    struct pulse pulse;

    pthread_t heart;
    bool has_heart;
    pthread_mutex_t lock;
    pthread_cond_t leaving;
    bool is_leaving;
};

int crew_index(const struct crew *crew)
{
    return crew ? crew->index : 0;
}

int crew_size(const struct crew *crew)
{
    return crew ? crew->size : 1;
}

struct path crew_path(const struct crew *crew, int index, const char *kind)
{
    return path_format("%s/%d.%s", crew->folder.text, index, kind);
}

int crew_publish(struct crew *crew, const char *kind, const void *bytes, size_t size_bytes,
                 struct error *err)
{
    return file_replace(crew_path(crew, crew->index, kind).text, bytes, size_bytes, 0600, err);
}

/* Reads at most size_bytes, and returns the size of the file, or -1 if it is not there. */
static int64_t look(const struct crew *crew, int index, const char *kind, void *bytes,
                    size_t size_bytes)
{
    int fd = open(crew_path(crew, index, kind).text, O_RDONLY | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return -1;
    bool is_read = fstat(fd, &status) == 0 && file_read_at(fd, bytes, size_bytes, 0) >= 0;

    close(fd);
    return is_read ? status.st_size : -1;
}

static void open_and_close(const char *folder)
{
    DIR *listing = opendir(folder);

    if (listing)
        closedir(listing);
}

/* NFS remembers that a name was missing until its folder is opened again. */
static void pause_and_refresh(const struct crew *crew, int64_t *poll_ns)
{
    clock_sleep_ns(*poll_ns);
    *poll_ns = MIN(*poll_ns + *poll_ns / 4, LONGEST_POLL_NS);
    open_and_close(path_directory(crew->folder.text).text);
    open_and_close(crew->folder.text);
}

static void beat(struct crew *crew)
{
    struct error ignored;

    crew->pulse.beats++;
    crew_publish(crew, "pulse", &crew->pulse, sizeof(crew->pulse), &ignored);
}

static void *keep_beating(void *context)
{
    struct crew *crew = context;

    pthread_mutex_lock(&crew->lock);
    while (!crew->is_leaving) {
        struct timespec until;

        clock_gettime(CLOCK_MONOTONIC, &until);
        int64_t ns = until.tv_nsec + crew->patience_ns / PULSES_PER_PATIENCE;

        until = (struct timespec){until.tv_sec + ns / NS_PER_S, ns % NS_PER_S};
        if (pthread_cond_clockwait(&crew->leaving, &crew->lock, CLOCK_MONOTONIC, &until) != 0)
            beat(crew);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static int miss(const struct crew *crew, int index, struct error *err)
{
    return error_set(err, -ETIMEDOUT,
                     "process %d of %d did not come to %s within %s; all must run the same "
                     "command, with --out on a file system that they share, or else give --alone",
                     index, crew->size, crew->folder.text,
                     text_duration((double)crew->patience_ns).text);
}

static int gather(struct crew *crew, uint64_t *numbers, struct error *err)
{
    int64_t deadline_ns = clock_now_ns() + crew->patience_ns, poll_ns = FIRST_POLL_NS;

    file_remove_directory(crew->folder.text);
    /* The others may already be writing into an earlier one, which then stays. */
    if (mkdir(crew->folder.text, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", crew->folder.text);
    for (int index = 1; index < crew->size;) {
        if (look(crew, index, "pulse", &numbers[index], sizeof(*numbers)) > 0)
            index++;
        else if (clock_now_ns() > deadline_ns)
            return miss(crew, index, err);
        else
            pause_and_refresh(crew, &poll_ns);
    }
    return crew_publish(crew, "start", numbers, (size_t)crew->size * sizeof(*numbers), err);
}

/* It waits longer than the leader, which can say who is missing. */
static int report_in(struct crew *crew, uint64_t *numbers, struct error *err)
{
    int64_t deadline_ns = clock_now_ns() + 2 * crew->patience_ns, poll_ns = FIRST_POLL_NS;

    while (look(crew, 0, "start", numbers, (size_t)crew->size * sizeof(*numbers)) < 0 ||
           numbers[crew->index] != crew->pulse.number) {
        if (clock_now_ns() > deadline_ns)
            return miss(crew, 0, err);
        if (!file_exists(crew_path(crew, crew->index, "pulse").text))
            beat(crew);
        pause_and_refresh(crew, &poll_ns);
    }
    return 0;
}

int crew_join(const char *timeline, int index, int size, int64_t patience_ns, struct crew **out,
              struct error *err)
{
    struct crew *crew = malloc(sizeof(*crew));
    uint64_t *numbers = calloc((size_t)size, sizeof(*numbers));
    int rc = crew && numbers ? 0 : error_no_memory(err);

    if (crew)
        *crew = (struct crew){
            path_format("%s/.%s.parts", path_directory(timeline).text, path_last_part(timeline)),
            index,
            size,
            patience_ns,
            {hash_random() | 1, 0},
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .leaving = PTHREAD_COND_INITIALIZER};
    if (crew && numbers)
        rc = index ? report_in(crew, numbers, err) : gather(crew, numbers, err);
    if (crew && rc == 0 &&
        !(crew->has_heart = !pthread_create(&crew->heart, NULL, keep_beating, crew)))
        rc = error_set(err, -EAGAIN, "cannot start a thread");
    free(numbers);
    if (rc < 0)
        crew_leave(crew, NULL);
    *out = rc < 0 ? NULL : crew;
    return rc;
}

void crew_leave(struct crew *crew, const struct error *failure)
{
    struct error ignored;

    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->is_leaving = true;
    pthread_cond_signal(&crew->leaving);
    pthread_mutex_unlock(&crew->lock);
    if (crew->has_heart)
        pthread_join(crew->heart, NULL);
    if (!crew->index) {
        /* Under another name, nobody adds to it meanwhile. */
        struct path gone =
            path_format("%s.%016llx", crew->folder.text, (unsigned long long)crew->pulse.number);

        file_remove_directory(rename(crew->folder.text, gone.text) == 0 ? gone.text
                                                                        : crew->folder.text);
    } else if (failure) {
        crew_publish(crew, "failure", failure->message, strlen(failure->message), &ignored);
    }
    free(crew);
}

int crew_disagree(int index, struct error *err)
{
    return error_set(err, -ESTALE,
                     "process %d has read something else than this one; give all the same inputs "
                     "and version, and merge a store that still grows with one process",
                     index);
}

int crew_await(struct crew *crew, int index, const char *kind, void *bytes, size_t size_bytes,
               struct error *err)
{
    int64_t heard_ns = clock_now_ns(), poll_ns = FIRST_POLL_NS, found_bytes;
    struct pulse last = {0}, pulse = {0};
    struct error failure = {0};

    while ((found_bytes = look(crew, index, kind, bytes, size_bytes)) < 0) {
        if (look(crew, index, "failure", failure.message, sizeof(failure.message) - 1) >= 0)
            return error_set(err, -EIO, "process %d: %s", index, failure.message);
        if (!file_exists(crew->folder.text))
            return error_set(err, -ENOENT, "%s was removed", crew->folder.text);
        if (look(crew, index, "pulse", &pulse, sizeof(pulse)) > 0 && pulse.beats != last.beats) {
            last = pulse;
            heard_ns = clock_now_ns();
        }
        if (clock_now_ns() - heard_ns > 2 * crew->patience_ns)
            return error_set(err, -ETIMEDOUT,
                             "process %d has given no sign of life for %s; see whether it ran out "
                             "of memory or lost its host, and merge again",
                             index, text_duration(2 * (double)crew->patience_ns).text);
        pause_and_refresh(crew, &poll_ns);
    }
    return found_bytes == (int64_t)size_bytes ? 0 : crew_disagree(index, err);
}
