/* `collector serve`: parses and checks its options, and starts the server for many jobs. */
#include <sys/statvfs.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/cli/client_options.h"
#include "collector/server/multi_job.h"

#define DEFAULT_KEEP_NS (NS_PER_S * 3600 * 24 * 7)
#define DEFAULT_KEEP_BYTES (INT64_C(100) << 30)
#define DEFAULT_MEASURE_NS (10 * NS_PER_S)

/* By default, one job's store may take a fifth of --keep-size, and a fifth of the disk stays
 * free. */
#define JOB_SHARE 5

struct serve_settings {
    struct settings common; /* first, for the offsets in its tables */
    struct multi_job_request request;
    const char *shards;
    const char *shard;
};

#define SERVE_AT(member) offsetof(struct serve_settings, request.member)

static const struct option_spec serve_options[] = {
    {"dir", 0, OPTION_TEXT, SERVE_AT(directory), "DIR", "where to write JOB.json.gz and JOB.store"},
    {"listen", 0, OPTION_TEXT, SETTING_AT(listen), "[HOST][:PORT]",
     "where agents and commands connect (port 7317, on every interface)"},
    {"http", 0, OPTION_TEXT, SERVE_AT(http), "[HOST][:PORT]|off",
     "for /healthz, /metrics and downloads (port 7318 if free)"},
    {"private-metrics", 0, OPTION_FLAG, SERVE_AT(private_metrics), NULL,
     "require the read-only token for the totals in /metrics too"},
    {"keep-for", 0, OPTION_DURATION, SERVE_AT(keep_ns), "TIME",
     "delete a job this long after it ends; 0 never (7d)"},
    {"keep-size", 0, OPTION_SIZE, SERVE_AT(keep_bytes), "SIZE",
     "above this, delete the oldest finished jobs; 0 never (100G)"},
    {"measure-every", 0, OPTION_DURATION, SETTING_AT(run.measure_every_ns), "TIME",
     "how often to measure each job's bandwidth; 0 never (10s)"},
    {"shards", 0, OPTION_TEXT, offsetof(struct serve_settings, shards), "A,B,...",
     "all the collectors that share the nodes, in the same order on each"},
    {"shard", 0, OPTION_TEXT, offsetof(struct serve_settings, shard), "N",
     "this collector's index in --shards, from 0 (found by host name)"},
    {0},
};

#define NOT_GIVEN (-1)

/* Keeps the default of --keep-size below the disk's size. Old jobs must be deleted before the disk
 * is full, or running jobs would have their detail trimmed. */
static void fit_to_disk(struct multi_job_request *request)
{
    struct statvfs disk;
    bool is_known = statvfs(request->directory, &disk) == 0 ||
                    statvfs(path_directory(request->directory).text, &disk) == 0;
    int64_t disk_bytes =
        is_known && disk.f_blocks ? (int64_t)(disk.f_blocks * disk.f_frsize) : INT64_MAX;

    if (request->keep_bytes == NOT_GIVEN)
        request->keep_bytes = MIN(DEFAULT_KEEP_BYTES, disk_bytes - disk_bytes / JOB_SHARE);
    else if (request->keep_bytes > disk_bytes)
        log_warning("--keep-size is more than the %s of the disk that %s is on, which may fill up",
                    text_bytes((double)disk_bytes).text, request->directory);
}

static int64_t default_store_bytes(int64_t keep_bytes)
{
    return keep_bytes ? CLAMP(keep_bytes / JOB_SHARE, STORE_WRITER_MIN_CAP_BYTES,
                              STORE_WRITER_DEFAULT_CAP_BYTES)
                      : STORE_WRITER_DEFAULT_CAP_BYTES;
}

static int check_exports(const struct serve_settings *settings, struct error *err)
{
    const struct exports *exports = &settings->common.request.analysis.exports;
    struct path any_timeline = path_format("%s/.any.json.gz", settings->request.directory);

    if (settings->shards && (exports->max_bytes || exports_are_wanted(exports)))
        return error_set(
            err, -EINVAL,
            "a shard writes no timeline, so it takes no --max-size, --logdir or "
            "--split-ranks; run 'collector download' and give them to 'collector merge'");
    return exports_check(exports, any_timeline.text, err);
}

/* Checks the settings, sets up TLS, and completes settings->request. */
static int prepare_request(struct serve_settings *settings, struct error *err)
{
    struct settings *common = &settings->common;
    const char *http = settings->request.http;
    struct address address;

    fit_to_disk(&settings->request);
    if (common->run.store_bytes == NOT_GIVEN)
        common->run.store_bytes = default_store_bytes(settings->request.keep_bytes);
    int rc = settings_check_receiving(common, err);

    if (rc == 0)
        rc = check_exports(settings, err);
    if (rc == 0 && http)
        rc = address_parse(http, strlen(http), &address, err);
    if (rc == 0)
        rc = shard_list_parse(&common->run.shards, settings->shards, settings->shard, err);
    if (rc == 0 && settings->shards && !job_setting(CONTACT_TOKEN_VARIABLE) &&
        !job_setting(CONTACT_TOKEN_FILE_VARIABLE))
        rc = error_set(err, -EINVAL, "give all shards the same " CONTACT_TOKEN_VARIABLE);
    if (rc == 0)
        rc = tls_setup(&common->tls, TLS_SERVER, err);
    settings->request.listen = common->listen;
    settings->request.options = common->run;
    settings->request.options.exports = common->request.analysis.exports;
    settings->request.options.forwards_to_rank_0 = settings->request.options.is_shared = true;
    /* A shard is also a client of the other shards. */
    return rc == 0 && settings->shards ? tls_setup(NULL, TLS_CLIENT, err) : rc;
}

static int serve(const struct subcommand *self, int argc, char **argv)
{
    struct serve_settings settings = {
        settings_default(),
        .request = {.keep_ns = DEFAULT_KEEP_NS, .keep_bytes = NOT_GIVEN},
    };
    struct operands operands;
    struct error err;

    settings.common.run.store_bytes = NOT_GIVEN;
    settings.common.run.measure_every_ns = DEFAULT_MEASURE_NS;
    settings_read_environment(&settings.common);
    int status = options_parse(&self->spec, argc, argv, &settings, &operands);

    if (status != OPTIONS_PROCEED)
        return status;
    if (operands.count || !settings.request.directory)
        return options_reject(&self->spec, "name the directory for the jobs with --dir");
    status = prepare_request(&settings, &err) < 0 ? options_reject(&self->spec, "%s", err.message)
                                                  : multi_job_run(&settings.request);
    shard_list_free(&settings.common.run.shards);
    return status;
}

const struct subcommand serve_subcommand = {
    "serve",
    "Receives many jobs, each into its own store and timeline, until stopped",
    serve,
    .spec = {.name = "collector serve",
             .usage =
                 "Usage: collector serve --dir DIR [OPTION...]\n"
                 "\n"
                 "Receives any number of jobs, each into its own store and timeline, until it\n"
                 "is stopped. Started again, it resumes those that have not finished. Give it\n"
                 "and the jobs the same " CONTACT_TOKEN_VARIABLE
                 ", and the jobs its address in\n" CONTACT_ADDRESS_VARIABLE ".\n"
                 "\n"
                 "Each job gets its own folder in --logdir. Retention neither counts nor\n"
                 "deletes the files of --logdir and --split-ranks.\n",
             .options = {serve_options, writing_options, export_options, receiving_options,
                         analysis_options}},
};
