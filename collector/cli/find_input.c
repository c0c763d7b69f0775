#include "collector/cli/find_input.h"

#include <glob.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/cli/download_store.h"
#include "collector/output/output_files.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

#define POLL_EVERY_NS (20 * NS_PER_MS)

const struct option_spec find_input_options[] = {
    {"job", 0, OPTION_TEXT, SETTING_AT(job), "NAME",
     "read this job from a running collector or its shards"},
    {"collector", 0, OPTION_TEXT, SETTING_AT(collector), "HOST[:PORT]",
     "the address of that collector"},
    TLS_OPTIONS(SETTING_AT(tls)),
    {0},
};

/* The store in the current directory that was written last, else the default timeline, else "". */
static struct path find_default_input(void)
{
    struct path found = path_format("%s", file_exists(DEFAULT_TIMELINE) ? DEFAULT_TIMELINE : "");
    int64_t latest_ns = INT64_MIN;
    glob_t segments = {0};
    struct stat status;

    glob("*.store/*.seg", 0, NULL, &segments);
    for (size_t i = 0; i < segments.gl_pathc; i++) {
        if (stat(segments.gl_pathv[i], &status) < 0)
            continue;
        int64_t written_ns = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;

        if (written_ns > latest_ns) {
            latest_ns = written_ns;
            found = path_directory(segments.gl_pathv[i]);
        }
    }
    globfree(&segments);
    return found;
}

/* Orders the job's ranks to flush CUPTI's buffers, and waits until they have. */
static int flush_gpus(const struct connection *remote, const char *job,
                      const struct settings *settings, struct error *err)
{
    Ct__FlushOrder order = CT__FLUSH_ORDER__INIT;

    order.job = (char *)job;
    /* Half the threshold, since the analysis runs a little after the flush. */
    order.age_ns = settings->request.options.hang.after_ns / 2;
    for (;; clock_sleep_ns(POLL_EVERY_NS)) {
        Ct__FlushProgress *progress = NULL;
        int rc = connection_call(remote, METHOD_FLUSH_GPUS, &order, &ct__flush_progress__descriptor,
                                 &progress, err);

        if (rc < 0)
            return rc;
        bool is_over = progress->is_over;

        order.id = progress->id;
        message_free(progress);
        if (is_over)
            return 0;
    }
}

/* A shard refuses the flush if the job has ended or has no nodes there. That is no failure, since
 * it can still send its store. */
static int flush_shard(void *context, struct error *err)
{
    const struct remote_shard *shard = context;
    const struct settings *settings = shard->context;

    flush_gpus(&shard->remote, settings->job, settings, err);
    return 0;
}

/* Flushes the job's GPUs if `input` is a store that a collector is still writing. Such a store
 * holds its collector's address and token. 'collector serve' keeps those out of its stores and
 * gives port 0, so it is looked up as for any other command. */
static void flush_if_running(struct settings *settings, const char *input)
{
    struct connection remote = {0};
    struct contact named;
    struct error err;

    if (!outputs_is_served(input, &named))
        return;
    int rc = tls_setup(&settings->tls, TLS_CLIENT, &err);

    if (rc == 0 && text_ends_with(named.addresses, ":0")) {
        rc = connection_open(&remote, NULL, named.job, &err);
    } else if (rc == 0) {
        remote.contact = named;
        rc = connection_connect(&remote, &err);
    }
    /* The result is ignored, since the collector refuses if the job has just ended. */
    if (rc == 0)
        flush_gpus(&remote, named.job, settings, &err);
    else
        log_warning("a kernel that has ended may look stuck, since CUPTI could not be flushed: %s",
                    err.message);
    connection_close(&remote);
}

static int copy_job(struct settings *settings, bool flushes_gpus, struct path *copy,
                    struct error *err)
{
    struct all_shards shards = {0};
    int rc = all_shards_open(&shards, settings->collector, settings->job, err);

    if (rc == 0 && flushes_gpus)
        all_shards_each(&shards, flush_shard, settings);
    if (rc == 0)
        rc = download_store_make_directory(path_temporary_directory(), copy, err);
    if (rc == 0)
        rc = download_store_job(&shards, settings->job, copy->text, err);
    all_shards_close(&shards);
    return rc;
}

static int check_usage(struct settings *settings, struct error *err)
{
    bool has_inputs = settings->request.analysis.input.count;

    if (!settings->job && !settings->collector)
        return 0;
    if (!settings->job)
        return error_set(err, -EINVAL,
                         "--collector needs --job NAME; 'collector status' lists the jobs");
    if (has_inputs || !job_is_valid_name(settings->job))
        return error_set(err, -EINVAL,
                         "give either inputs, or a running collector's job with --job, as "
                         "'collector status' lists them");
    return tls_setup(&settings->tls, TLS_CLIENT, err);
}

int find_input_and_run(const struct subcommand *self, struct settings *settings,
                       analysis_runner *run)
{
    struct command_request *request = &settings->request;
    struct input_request *input = &request->analysis.input;
    bool flushes_gpus = self->analysis->flushes_gpus;
    struct path found = {""};
    char *found_paths[] = {found.text, NULL};
    struct error err;

    if (check_usage(settings, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    if (!input->count)
        input->paths = found_paths;
    if (!input->count && !settings->job) {
        found = find_default_input();
        if (!*found.text)
            return options_reject(
                &self->spec, "there is no *.store or " DEFAULT_TIMELINE " here; name an input, "
                             "such as the job's store, spools or timeline, or give --job");
        log_progress("reading %s", found.text);
        input->count = 1;
    }
    /* Check before the job is contacted. Its copy goes into a new directory, so needs no check. */
    int rc = request->out ? overwrite_guard_result(request->out, &request->analysis, &err) : 0;

    for (size_t i = 0; rc == 0 && flushes_gpus && i < input->count; i++)
        flush_if_running(settings, input->paths[i]);
    if (rc == 0 && settings->job) {
        rc = copy_job(settings, flushes_gpus, &found, &err);
        input->count = 1;
    }
    int status = rc < 0 ? log_failure(&err) : run(self->analysis, request);

    if (settings->job && *found.text)
        file_remove_directory(found.text);
    return status;
}
