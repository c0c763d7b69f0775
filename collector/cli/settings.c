#include "collector/cli/settings.h"

#include "base/log.h"

#define STORE_SIZE_VARIABLE "CLUSTERTRACE_STORE_SIZE"

#define INPUT_AT(member) SETTING_AT(request.analysis.input.member)

const struct option_spec analysis_options[] = {
    {"slow-below", 0, OPTION_FRACTION, SETTING_AT(request.analysis.slow_fraction), "FRACTION",
     "call a link slow below this fraction of the typical rate (0.2)"},
    {"memory", 0, OPTION_SIZE, SETTING_AT(request.analysis.memory_bytes), "SIZE",
     "memory for sorting events; the rest spills to disk (160M)"},
    {0},
};

const struct option_spec input_options[] = {
    {"attempt", 0, OPTION_NUMBER, INPUT_AT(attempt), "N",
     "which attempt of a restarted job to read (the latest)"},
    {"capture", 0, OPTION_NUMBER, INPUT_AT(capture), "N", "read only this capture of a store"},
    {"run", 0, OPTION_NUMBER, INPUT_AT(run), "N", "which run to read among other tools' traces"},
    {"ranks-per-host", 0, OPTION_NUMBER, INPUT_AT(ranks_per_host), "N",
     "group ranks into hosts, for imported traces that name none"},
    {"hosts", 0, OPTION_TEXT, INPUT_AT(hosts), "A,B,...|FILE",
     "host names for those traces, in rank order"},
    {"no-align", 0, OPTION_FLAG, INPUT_AT(no_align), NULL,
     "do not align the clocks of imported traces"},
    {"from", 0, OPTION_DURATION, INPUT_AT(selection.from_ns), "TIME",
     "only events that end after this time into the trace"},
    {"to", 0, OPTION_DURATION, INPUT_AT(selection.to_ns), "TIME",
     "only events that start before this time"},
    {"steps", 0, OPTION_TEXT, INPUT_AT(selection.steps), "LIST", "only these steps, such as 9-11"},
    {"ranks", 0, OPTION_TEXT, INPUT_AT(selection.ranks), "LIST", "only these ranks, such as 0-3,8"},
    {"categories", 0, OPTION_TEXT, INPUT_AT(selection.categories), "LIST",
     "only these categories, such as kernel,cpu_op"},
    {"skip-categories", 0, OPTION_TEXT, INPUT_AT(selection.skipped_categories), "LIST",
     "leave out these categories, such as python_function"},
    {0},
};

const struct option_spec result_options[] = {
    {"table", 0, OPTION_TEXT, SETTING_AT(request.table), "KEY",
     "which table of the JSON to write as CSV"},
    {"out", 'o', OPTION_TEXT, SETTING_AT(request.out), "FILE",
     "write to FILE instead of standard output"},
    {0},
};

#define EXPORT_AT(member) SETTING_AT(request.analysis.exports.member)

const struct option_spec export_options[] = {
    {"logdir", 0, OPTION_TEXT, EXPORT_AT(logdir), "DIR",
     "write .xplane.pb files, for XProf and TensorBoard"},
    {"xplane-size", 0, OPTION_SIZE, EXPORT_AT(xplane_bytes), "SIZE",
     "split a rank's .xplane.pb file at this size (1G)"},
    {"split-ranks", 0, OPTION_FLAG, EXPORT_AT(split_ranks), NULL,
     "write a file for each rank, in NAME.ranks or the folder of --out"},
    {0},
};

const struct option_spec writing_options[] = {
    {"max-size", 0, OPTION_SIZE, EXPORT_AT(max_bytes), "SIZE",
     "fold short events until the timeline fits in this size, such as 500M"},
    {"threads", 0, OPTION_NUMBER, EXPORT_AT(threads), "N",
     "number of worker threads (one per core, up to 16)"},
    {0},
};

const struct option_spec receiving_options[] = {
    {"lost-after", 0, OPTION_DURATION, SETTING_AT(run.silence_ns), "TIME",
     "give up on a rank that has been silent for this long (30s)"},
    {"hang-after", 0, OPTION_DURATION, SETTING_AT(run.hang_after_ns), "TIME",
     "check for a hang after this long without communication; 0 disables (120s)"},
    {"store-size", 0, OPTION_SIZE, SETTING_AT(run.store_bytes), "SIZE",
     "above this size, drop a job's oldest detail; 0 for no limit (20G)"},
    TLS_OPTIONS(SETTING_AT(tls)),
    {0},
};

struct settings settings_default(void)
{
    return (struct settings){
        .request.analysis = {.input.attempt = UNKNOWN,
                             .memory_bytes = ANALYSE_DEFAULT_MEMORY_BYTES,
                             .slow_fraction = ANALYSE_DEFAULT_SLOW_FRACTION},
        .run = {.silence_ns = JOB_DEFAULT_SILENCE_NS,
                .linger_ns = -1,
                .hang_after_ns = HANG_WATCHDOG_DEFAULT_NS,
                .store_bytes = STORE_WRITER_DEFAULT_CAP_BYTES},
    };
}

int settings_parse_inputs(const struct command_spec *spec, int argc, char **argv,
                          struct settings *settings)
{
    struct input_request *input = &settings->request.analysis.input;
    struct operands operands;
    struct error err;
    int status = options_parse(spec, argc, argv, settings, &operands);

    if (status != OPTIONS_PROCEED)
        return status;
    input->paths = operands.items;
    input->count = (size_t)operands.count;
    if (selection_check(&input->selection, &err) < 0)
        return options_reject(spec, "%s", err.message);
    return OPTIONS_PROCEED;
}

static bool is_store_size(int64_t size_bytes)
{
    return !size_bytes || size_bytes >= STORE_WRITER_MIN_CAP_BYTES;
}

static void read_duration(const char *variable, int64_t *duration_ns)
{
    const char *text = job_setting(variable);

    if (text && !options_parse_duration(text, duration_ns))
        log_warning("%s takes a duration such as 120s, so '%s' is ignored", variable, text);
}

void settings_read_environment(struct settings *settings)
{
    const char *size = job_setting(STORE_SIZE_VARIABLE);
    int64_t size_bytes = 0;

    read_duration("CLUSTERTRACE_LOST_AFTER", &settings->run.silence_ns);
    read_duration("CLUSTERTRACE_LINGER", &settings->run.linger_ns);
    read_duration("CLUSTERTRACE_HANG_AFTER", &settings->run.hang_after_ns);
    if (size && options_parse_size(size, &size_bytes) && is_store_size(size_bytes))
        settings->run.store_bytes = size_bytes;
    else if (size)
        log_warning(STORE_SIZE_VARIABLE " takes 0 or a size from 1M, so '%s' is ignored", size);
}

int settings_check_receiving(struct settings *settings, struct error *err)
{
    struct address address;

    settings->run.memory_bytes = settings->request.analysis.memory_bytes;
    settings->run.slow_fraction = settings->request.analysis.slow_fraction;
    if (!is_store_size(settings->run.store_bytes))
        return error_set(err, -EINVAL, "--store-size takes 0 or a size from 1M");
    return settings->listen
               ? address_parse(settings->listen, strlen(settings->listen), &address, err)
               : 0;
}
