#include "collector/cli/settings.h"

#include "base/log.h"

#define STORE_SIZE_VARIABLE "CLUSTERTRACE_STORE_SIZE"

#define INPUT_AT(member) AT(request.analysis.input.member)

const struct option_spec analysis_options[] = {
    {"slow-below", 0, OPTION_FRACTION, AT(request.analysis.slow_fraction), "FRACTION",
     "a link is slow under this part of the typical rate (0.2)"},
    {"memory", 0, OPTION_SIZE, AT(request.analysis.memory_bytes), "SIZE",
     "for sorting events, which go to disk beyond it (160M)"},
    {0},
};

const struct option_spec input_options[] = {
    {"attempt", 0, OPTION_NUMBER, INPUT_AT(attempt), "N",
     "of a job that was restarted (the latest)"},
    {"capture", 0, OPTION_NUMBER, INPUT_AT(capture), "N", "only this one of a store's captures"},
    {"run", 0, OPTION_NUMBER, INPUT_AT(run), "N", "of a folder that holds several"},
    {"ranks-per-host", 0, OPTION_NUMBER, INPUT_AT(ranks_per_host), "N",
     "for other tools' traces that do not name their hosts"},
    {"hosts", 0, OPTION_TEXT, INPUT_AT(hosts), "A,B,...|FILE",
     "their names, in the order of the ranks"},
    {"no-align", 0, OPTION_FLAG, INPUT_AT(no_align), NULL,
     "leave those traces' clocks as they are"},
    {"from", 0, OPTION_DURATION, INPUT_AT(selection.from_ns), "TIME",
     "only what lasts past this, from the trace's start"},
    {"to", 0, OPTION_DURATION, INPUT_AT(selection.to_ns), "TIME", "only what begins before this"},
    {"steps", 0, OPTION_TEXT, INPUT_AT(selection.steps), "LIST", "only these steps, such as 9-11"},
    {"ranks", 0, OPTION_TEXT, INPUT_AT(selection.ranks), "LIST", "only these ranks, such as 0-3,8"},
    {"categories", 0, OPTION_TEXT, INPUT_AT(selection.categories), "LIST",
     "only these, such as kernel,cpu_op"},
    {"skip-categories", 0, OPTION_TEXT, INPUT_AT(selection.skipped_categories), "LIST",
     "all but these, such as python_function"},
    {0},
};

const struct option_spec receiving_options[] = {
    {"lost-after", 0, OPTION_DURATION, AT(run.silence_ns), "TIME",
     "write the timeline without ranks that are silent this long (30s)"},
    {"hang-after", 0, OPTION_DURATION, AT(run.hang_after_ns), "TIME",
     "look for a hang after so long without communication; 0 never (120s)"},
    {"store-size", 0, OPTION_SIZE, AT(run.store_bytes), "SIZE",
     "beyond it, a job's oldest detail goes; 0 never (20G)"},
    TLS_OPTIONS(AT(tls)),
    {0},
};

struct settings settings_default(void)
{
    return (struct settings){
        .request.analysis = {.input.attempt = UNKNOWN,
                             .memory_bytes = ANALYSE_DEFAULT_MEMORY_BYTES,
                             .slow_fraction = ANALYSE_DEFAULT_SLOW_FRACTION},
        .run = {.silence_ns = RUN_DEFAULT_SILENCE_NS,
                .linger_ns = -1,
                .hang_after_ns = WATCHDOG_DEFAULT_NS,
                .store_bytes = STORE_WRITER_DEFAULT_CAP_BYTES},
    };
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
