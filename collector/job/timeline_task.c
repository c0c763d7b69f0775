#include "collector/job/timeline_task.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "analysis/analyse.h"
#include "analysis/report/summary.h"
#include "base/log.h"
#include "base/text.h"
#include "store/trim/extract_capture.h"

/* The child's arguments, in order. */
enum timeline_word {
    WORD_STORE,
    WORD_TIMELINE,
    WORD_CAPTURE,
    WORD_FLAGS,
    WORD_MEMORY,
    WORD_SLOW_FRACTION,
    WORD_THREADS,
    WORD_MAX_SIZE,
    WORD_XPLANE_SIZE,
    WORD_LOGDIR, /* empty for none */
};

/* The bits of WORD_FLAGS. */
#define SPLITS_RANKS 1
#define SHORTENS_PATHS 2 /* the summary's reader has the collector's working directory */
#define SKIPS_WARNINGS 4 /* the reader has already seen those of rank 0 */
#define ADDS_SUMMARY 8   /* rank 0 needs a summary of its own, which follows a null byte */

static struct path number_word(int64_t number)
{
    return path_format("%lld", (long long)number);
}

/* With many jobs, each gets a folder of the logdir, which TensorBoard then lists by its name. */
static struct path choose_logdir(const struct job *job, const char *logdir)
{
    const char *store = path_last_part(job->outputs.store.text);

    if (!logdir || !job->options->is_shared)
        return path_format("%s", logdir ? logdir : "");
    return path_format("%s/%.*s", logdir, (int)(strlen(store) - strlen(".store")), store);
}

void timeline_task_start(const struct job *job, struct subprocess *task, const char *timeline,
                         uint32_t capture)
{
    const struct run_options *options = job->options;
    struct exports exports = capture ? (struct exports){0} : options->exports;
    int flags = exports.split_ranks * SPLITS_RANKS | !options->is_shared * SHORTENS_PATHS |
                (options->tells_rank_0 || options->runs_launcher) * SKIPS_WARNINGS |
                !options->tells_rank_0 * ADDS_SUMMARY;

    subprocess_start(
        task,
        (const char *[]){
            TIMELINE_TASK_ARGUMENT, job->outputs.store.text, timeline, number_word(capture).text,
            number_word(flags).text, number_word(options->memory_bytes).text,
            path_format("%.17g", options->slow_fraction).text,
            number_word(options->exports.threads).text, number_word(exports.max_bytes).text,
            number_word(exports.xplane_bytes).text, choose_logdir(job, exports.logdir).text, NULL});
}

static void summarise(const struct analysis_request *request, const struct report *report,
                      int64_t flags, struct buffer *out)
{
    const char *timeline = request->timeline, *store = request->input.paths[0];
    struct summary_context context = {timeline, store, .rank_0_has_warned = flags & SKIPS_WARNINGS};

    /* A capture's lines go to the terminal of its command, which has seen no warnings yet. */
    if (request->input.capture) {
        context.rank_0_has_warned = false;
        summary_add_warnings(report, &context, out);
        summary_add_findings(report, "clustertrace: ", out);
        return;
    }
    if (flags & SHORTENS_PATHS) {
        context.timeline = path_shortened(timeline);
        context.store = path_shortened(store);
    }
    summary_add_all(report, &context, out);
    if (flags & ADDS_SUMMARY) {
        buffer_add_char(out, '\0');
        summarise(request, report, SKIPS_WARNINGS, out);
    }
}

void timeline_task_split_summary(struct buffer *messages, struct buffer *for_rank_0)
{
    const char *text = buffer_string(messages);
    size_t size = strlen(text);

    buffer_add_string(for_rank_0, size < messages->size ? text + size + 1 : text);
    messages->size = size;
}

/* A timeline that is a link to /dev/stdout means the collector's output, not this child's. */
static int redirect_stdout(const char *timeline, struct error *err)
{
    struct stat file, own;

    if (stat(timeline, &file) < 0 || fstat(STDOUT_FILENO, &own) < 0 || file.st_dev != own.st_dev ||
        file.st_ino != own.st_ino)
        return 0;
    int fd = open(path_format("/proc/%d/fd/1", getppid()).text, O_WRONLY | O_CLOEXEC);

    return fd < 0 || dup2(fd, STDOUT_FILENO) < 0 ? error_system(err, "cannot write %s", timeline)
                                                 : 0;
}

static int write_timeline(char **words, struct error *err)
{
    int64_t flags = strtoll(words[WORD_FLAGS], NULL, 10);
    struct analysis_request request = {
        .input = {&words[WORD_STORE], 1, .attempt = UNKNOWN,
                  .capture = strtoll(words[WORD_CAPTURE], NULL, 10)},
        .timeline = words[WORD_TIMELINE],
        .memory_bytes = strtoll(words[WORD_MEMORY], NULL, 10),
        .slow_fraction = strtod(words[WORD_SLOW_FRACTION], NULL),
        .exports = {.logdir = *words[WORD_LOGDIR] ? words[WORD_LOGDIR] : NULL,
                    .xplane_bytes = strtoll(words[WORD_XPLANE_SIZE], NULL, 10),
                    .split_ranks = flags & SPLITS_RANKS,
                    .max_bytes = strtoll(words[WORD_MAX_SIZE], NULL, 10),
                    .threads = strtoll(words[WORD_THREADS], NULL, 10)},
    };
    struct report report = {0};
    struct buffer lines = {0};

    int rc = redirect_stdout(request.timeline, err);

    if (rc == 0 && (rc = analyse(&request, &report, err)) == 0)
        summarise(&request, &report, flags, &lines);
    file_write_all(STDERR_FILENO, lines.data, lines.size);
    buffer_free(&lines);
    report_free(&report);
    return rc;
}

int timeline_task_main(char **words)
{
    uint32_t capture = (uint32_t)strtoul(words[WORD_CAPTURE], NULL, 10);
    struct error err;
    int rc = text_ends_with(words[WORD_TIMELINE], CAPTURES_EXCERPT_EXTENSION)
                 ? extract_capture_write(words[WORD_STORE], capture, words[WORD_TIMELINE], &err)
                 : write_timeline(words, &err);
    int status = rc < 0 ? log_failure(&err) : EXIT_DONE;

    return timeline_retry_can_help(rc) ? TIMELINE_TASK_EXIT_NO_ROOM : status;
}

void timeline_task_add_remedy(const char *store, uint32_t capture, struct buffer *out)
{
    struct buffer line = {0};

    buffer_add_string(&line, "clustertrace: to write it from the store, run: collector merge ");
    text_add_shell_word(&line, store);
    if (capture)
        buffer_printf(&line, " --capture %u", capture);
    text_add_printable(out, buffer_string(&line));
    buffer_add_char(out, '\n');
    buffer_free(&line);
}
