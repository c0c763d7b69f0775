/* TORCHELASTIC_RESTART_COUNT counts only the failures that a node has seen itself, so it does not
 * advance on a node that is restarted because another failed. But torchrun makes a new log folder
 * whenever it starts its workers, so those are counted instead:
 *
 *     RUN/clustertrace.rounds              how many attempts there have been
 *     RUN/attempt_N/clustertrace.round     this attempt's number
 *     RUN/attempt_N/LOCAL_RANK/error.json  TORCHELASTIC_ERROR_FILE */
#include "base/model/torchrun_attempt.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/array.h"
#include "base/model/job_identity.h"
#include "base/text.h"

static int read_number(int fd)
{
    char digits[16] = "";
    const char *text = digits;
    int64_t number =
        file_read_at(fd, digits, sizeof(digits) - 1, 0) > 0 ? text_take_number(&text) : -1;

    return number < JOB_MAX_RANKS ? (int)number : -1;
}

static int number_attempt(int counter, int own, int restarts)
{
    int attempt = read_number(own);

    if (attempt >= 0)
        return attempt;
    attempt = MAX(read_number(counter), restarts);
    bool is_saved = dprintf(own, "%d\n", attempt) > 0 && dprintf(counter, "%d\n", attempt + 1) > 0;
    return is_saved ? attempt : restarts;
}

int torchrun_attempt_count(int restarts)
{
    const char *error_file = getenv("TORCHELASTIC_ERROR_FILE");
    const int flags = O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW;

    if (!error_file)
        return restarts;
    struct path folder = path_directory(path_directory(error_file).text);

    if (!text_after(path_last_part(folder.text), "attempt_"))
        return restarts;
    int own = open(path_format("%s/clustertrace.round", folder.text).text, flags, 0600);
    int counter = open(path_format("%s/../clustertrace.rounds", folder.text).text, flags, 0600);
    int attempt = restarts;

    if (own >= 0 && counter >= 0) {
        /* If locking fails, as on some network file systems, a single worker still counts
         * correctly. */
        while (flock(counter, LOCK_EX) < 0 && errno == EINTR)
            continue;
        attempt = number_attempt(counter, own, restarts);
        /* Unlock explicitly: a child that another thread has forked would keep the lock after
         * close(). */
        flock(counter, LOCK_UN);
    }
    if (own >= 0)
        close(own);
    if (counter >= 0)
        close(counter);
    return attempt;
}
