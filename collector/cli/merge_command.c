/* `collector merge`: writes the timeline, or the exports, of recorded input. Under mpirun or srun,
 * the processes share the work of one JSON timeline; see merge/write/distributed.h. */
#include <sys/stat.h>

#include "base/log.h"
#include "base/model/job_identity.h"
#include "collector/cli/run_analysis.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

struct merge_settings {
    struct settings common;
    bool alone;
    int64_t patience_ns; /* 0 for the default */
};

static const struct option_spec merge_options[] = {
    TIMELINE_OPTION,
    {"alone", 0, OPTION_FLAG, offsetof(struct merge_settings, alone), NULL,
     "under mpirun or srun, do not share the work with the other processes"},
    {"patience", 0, OPTION_DURATION, offsetof(struct merge_settings, patience_ns), "TIME",
     "how long to wait for them to start; twice that if one goes silent (30s)"},
    {0},
};

/* If an export is requested, the timeline is written only when --out names one too. */
static void choose_outputs(const char *out, struct analysis_request *analysis)
{
    struct exports *exports = &analysis->exports;

    if (out && exports->split_ranks && !file_names_is_timeline(out))
        exports->ranks_folder = out;
    else if (out || !exports_are_wanted(exports))
        analysis->timeline = out ? out : DEFAULT_TIMELINE;
}

static int check_outputs(const struct analysis_request *analysis, struct error *err)
{
    int rc = analysis->timeline ? file_names_check_output(analysis->timeline, err) : 0;

    if (rc == 0 && analysis->timeline)
        rc = overwrite_guard_timeline(analysis->timeline, analysis, err);
    return rc < 0 ? rc : overwrite_check_exports(analysis, err);
}

/* Names the option or output that keeps several processes from sharing the work, or returns
 * NULL. */
static const char *find_unshared(const struct analysis_request *analysis)
{
    struct stat status;

    if (exports_are_wanted(&analysis->exports))
        return analysis->exports.logdir ? "--logdir" : "--split-ranks";
    if (analysis->exports.max_bytes)
        return "--max-size";
    if (file_names_is_pftrace(analysis->timeline))
        return "a .pftrace";
    return stat(analysis->timeline, &status) == 0 && !S_ISREG(status.st_mode) ? "a pipe or device"
                                                                              : NULL;
}

/* Runs any process but the first. It passes a failure to the first, which prints it, and always
 * exits with 0: otherwise the launcher would kill the first before it could print. */
static int follow(const struct analysis_request *analysis)
{
    struct report report = {0};
    struct error err;

    distributed_leave(analysis->team, analyse(analysis, &report, &err) < 0 ? &err : NULL);
    report_free(&report);
    return EXIT_DONE;
}

static int merge(struct merge_settings *settings)
{
    struct analysis_request *analysis = &settings->common.request.analysis;
    struct job_place place = settings->alone ? (struct job_place){0} : job_place_as_task();
    int64_t patience_ns =
        settings->patience_ns ? settings->patience_ns : DISTRIBUTED_DEFAULT_PATIENCE_NS;
    struct error err;

    choose_outputs(settings->common.request.out, analysis);
    const char *unshared = place.size > 1 ? find_unshared(analysis) : NULL;
    int rc = check_outputs(analysis, &err);

    if (unshared && place.rank > 0)
        return EXIT_DONE;
    if (unshared)
        log_warning("%s cannot be shared among processes, so only the first of the %d works",
                    unshared, place.size);
    else if (rc == 0 && place.size > 1)
        rc = distributed_join(analysis->timeline, place.rank, place.size, patience_ns,
                              &analysis->team, &err);
    if (distributed_index(analysis->team))
        return follow(analysis);
    return rc < 0 ? log_failure(&err) : run_analysis_merge(analysis);
}

static int run(const struct subcommand *self, int argc, char **argv)
{
    struct merge_settings settings = {.common = settings_default()};
    int status = settings_parse_inputs(&self->spec, argc, argv, &settings.common);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!settings.common.request.analysis.input.count)
        return options_reject(&self->spec,
                              "name an input, as in 'collector merge cluster_trace.store'");
    return merge(&settings);
}

SUBCOMMAND(merge, run, NULL, "INPUT... [OPTION...]",
           "Writes one timeline of a recorded job, with its clocks aligned", INPUT_HELP,
           merge_options, writing_options, export_options, input_options, analysis_options);
