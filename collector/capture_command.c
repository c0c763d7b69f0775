#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/live_commands.h"
#include "store/naming.h"

#define DEFAULT_WAIT_NS (30 * NS_PER_S)
#define ASK_EVERY_NS (50 * NS_PER_MS)
#define NOT_GIVEN (-1)

static const struct option_spec capture_options[] = {
    {"duration", 'd', OPTION_DURATION, LIVE_AT(duration_ns), "TIME",
     "record this long; without it, take what --keep-last holds back"},
    {"out", 'o', OPTION_TEXT, LIVE_AT(out), "FILE",
     "the timeline (NAME.captureN.json.gz, beside the job's)"},
    {"job", 0, OPTION_TEXT, LIVE_AT(job), "NAME", "if several are running"},
    {"wait", 0, OPTION_DURATION, LIVE_AT(wait_ns), "TIME",
     "for the nodes' parts, after the window has closed (30s)"},
    {0},
};

static int choose_format(const char *out, Ct__Format *format, struct error *err)
{
    int rc = naming_check_output(out, err);

    for (*format = 0; rc == 0 && captures_extension(*format); ++*format) {
        if (text_ends_with(out, captures_extension(*format)))
            return 0;
    }
    return rc < 0 ? rc : error_set(err, -EINVAL, "a capture cannot be written as %s", out);
}

static int follow(const struct remote *remote, Ct__CaptureProgress **progress, bool is_last,
                  struct error *err)
{
    Ct__CaptureQuery query = CT__CAPTURE_QUERY__INIT;
    Ct__CaptureProgress *next = NULL;

    query.job = (*progress)->job;
    query.number = (*progress)->number;
    query.is_last = is_last;
    int rc = remote_call(remote, METHOD_FOLLOW_CAPTURE, &query, &ct__capture_progress__descriptor,
                         &next, err);

    if (rc < 0)
        return error_set(err, rc,
                         "%s; what it received is in the job's store, for 'collector merge "
                         "--capture %u'",
                         err->message, query.number);
    message_free(*progress);
    *progress = next;
    return 0;
}

static void print_lines(const char *lines)
{
    struct buffer out = {0};
    char *copy = strdup(lines), *rest = copy;

    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        text_add_printable(&out, line);
        buffer_add_char(&out, '\n');
    }
    file_write_all(STDERR_FILENO, out.data, out.size);
    buffer_free(&out);
    free(copy);
}

/* The name is made here, of the job's, so that the collector does not choose a path. */
static struct path name_copy(const Ct__CaptureProgress *progress)
{
    bool is_plain = run_is_job_name(progress->job) && !strchr(".-", *progress->job);
    const char *extension = captures_extension(CT__FORMAT__FORMAT_JSON_GZ);

    for (Ct__Format format = 0; captures_extension(format); format++) {
        if (text_ends_with(progress->timeline, captures_extension(format)))
            extension = captures_extension(format);
    }
    struct path first = outputs_capture(
        path_format("%s%s", is_plain ? progress->job : "job", extension).text, progress->number);
    struct path path = first;

    for (int number = 1; file_exists(path.text); number++)
        path = naming_numbered(first.text, number);
    return path;
}

static int deliver(const struct remote *remote, const Ct__CaptureProgress *progress,
                   const char *out, struct error *err)
{
    if (!out && remote_shares(remote, progress->job, progress->number, progress->timeline)) {
        live_name_timeline(path_shortened(progress->timeline));
        return 0;
    }
    struct path path = out ? path_format("%s", out) : name_copy(progress);
    int rc = remote_fetch(remote, progress->job, progress->number, path.text, err);

    if (rc == 0)
        live_name_timeline(path.text);
    return rc;
}

static int see_through(const struct remote *remote, Ct__CaptureProgress **progress, const char *out,
                       struct error *err)
{
    struct error ignored;
    int rc = 0;

    while (rc == 0 && (*progress)->phase < CT__CAPTURE_PHASE__CAPTURE_WRITTEN) {
        clock_sleep_ns(ASK_EVERY_NS);
        rc = follow(remote, progress, false, err);
    }
    if (rc < 0)
        return log_failure(err);
    print_lines((*progress)->lines);
    bool is_written = (*progress)->phase == CT__CAPTURE_PHASE__CAPTURE_WRITTEN;

    if (is_written)
        rc = deliver(remote, *progress, out, err);
    follow(remote, progress, true, &ignored);
    return rc < 0 ? log_failure(err) : is_written ? EXIT_DONE : EXIT_FAILED;
}

static int order_capture(const struct remote *remote, const Ct__CaptureOrder *order,
                         const char *out)
{
    Ct__CaptureProgress *progress = NULL;
    struct error err;

    if (remote_call(remote, METHOD_START_CAPTURE, order, &ct__capture_progress__descriptor,
                    &progress, &err) < 0)
        return log_failure(&err);
    log_progress("capture %u of job %s: %s%s on %u node%s", progress->number, progress->job,
                 order->duration_ns ? "recording for " : "collecting what is held back",
                 order->duration_ns ? text_duration((double)order->duration_ns).text : "",
                 progress->nodes, text_plural(progress->nodes));
    int status = see_through(remote, &progress, out, &err);

    message_free(progress);
    return status;
}

static int capture(const struct subcommand *self, int argc, char **argv)
{
    struct live_settings settings = {.duration_ns = NOT_GIVEN, .wait_ns = DEFAULT_WAIT_NS};
    Ct__CaptureOrder order = CT__CAPTURE_ORDER__INIT;
    struct remote remote = {0};
    struct error err;
    int status = live_parse(self, argc, argv, false, &settings);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!settings.duration_ns || MAX(settings.duration_ns, settings.wait_ns) > CAPTURES_MAX_NS)
        return options_reject(&self->spec,
                              "--duration must be above 0, and it and --wait at most 1d");
    if ((settings.out && choose_format(settings.out, &order.format, &err) < 0) ||
        remote_open(&remote, settings.collector, settings.job, &err) < 0)
        return log_failure(&err);
    order.job = (char *)(settings.job ? settings.job : "");
    order.duration_ns = MAX(settings.duration_ns, 0);
    order.wait_ns = settings.wait_ns;
    order.is_private = settings.out != NULL;
    status = order_capture(&remote, &order, settings.out);
    remote_close(&remote);
    return status;
}

const struct subcommand capture_subcommand = {
    "capture",
    "Records one window on all ranks of a running job, and writes its timeline",
    capture,
    .spec = {.name = "collector capture",
             .usage = "Usage: collector capture [--duration 5s] [OPTION...]\n"
                      "\n"
                      "Has all ranks of a running job record from the same instant, and writes a\n"
                      "timeline of only that window.\n" LIVE_FINDING,
             .options = {capture_options, remote_options}},
};
