#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/model/job_identity.h"
#include "collector/cli/view_command.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

#define EXPORT_AT(member) AT(request.analysis.exports.member)

const struct option_spec export_options[] = {
    {"logdir", 0, OPTION_TEXT, EXPORT_AT(logdir), "DIR",
     "write .xplane.pb files, for XProf and TensorBoard"},
    {"xplane-size", 0, OPTION_SIZE, EXPORT_AT(xplane_bytes), "SIZE",
     "there, a rank goes on in another file past this (1G)"},
    {"split-ranks", 0, OPTION_FLAG, EXPORT_AT(split_ranks), NULL,
     "write a file for each rank, in NAME.ranks or the folder of --out"},
    {0},
};

const struct option_spec writing_options[] = {
    {"max-size", 0, OPTION_SIZE, EXPORT_AT(max_bytes), "SIZE",
     "fold short events until the timeline's file is no larger, such as 500M"},
    {"threads", 0, OPTION_NUMBER, EXPORT_AT(threads), "N",
     "to share the work (one for each core, up to 16)"},
    {0},
};

/* Exports take the timeline's place unless one is named too. */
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

/* What several processes cannot share, or NULL. */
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

static int lead(const struct analysis_request *analysis, int rc, struct error *err)
{
    struct report report = {0};
    struct buffer lines = {0};

    if (rc == 0 && (rc = analyse(analysis, &report, err)) == 0)
        command_add_summary(analysis, &report, &lines);
    distributed_leave(analysis->team, NULL);
    file_write_all(STDERR_FILENO, lines.data, lines.size);
    buffer_free(&lines);
    int status = rc < 0 ? command_fail(&report, err) : EXIT_DONE;

    report_free(&report);
    return status;
}

/* The leader reports a failure. A status that is not 0 would get it killed before that. */
static int follow(const struct analysis_request *analysis, struct error *err)
{
    struct report report = {0};

    distributed_leave(analysis->team, analyse(analysis, &report, err) < 0 ? err : NULL);
    report_free(&report);
    return EXIT_DONE;
}

int command_merge(const struct command *command, const struct command_request *request)
{
    (void)command;
    struct analysis_request analysis = request->analysis;
    struct job_place place = request->alone ? (struct job_place){0} : job_place_as_task();
    struct error err;

    choose_outputs(request->out, &analysis);
    const char *unshared = place.size > 1 ? find_unshared(&analysis) : NULL;
    int rc = check_outputs(&analysis, &err);

    if (unshared && place.rank > 0)
        return EXIT_DONE;
    if (unshared)
        log_warning("%s cannot be shared among processes, so only the first of the %d works",
                    unshared, place.size);
    else if (rc == 0 && place.size > 1)
        rc = distributed_join(analysis.timeline, place.rank, place.size,
                              request->patience_ns ? request->patience_ns
                                                   : DISTRIBUTED_DEFAULT_PATIENCE_NS,
                              &analysis.team, &err);
    return distributed_index(analysis.team) ? follow(&analysis, &err) : lead(&analysis, rc, &err);
}

static const struct option_spec merge_options[] = {
    TIMELINE_OPTION,
    {"alone", 0, OPTION_FLAG, AT(request.alone), NULL,
     "under mpirun or srun, do not share the work with the other processes"},
    {"patience", 0, OPTION_DURATION, AT(request.patience_ns), "TIME",
     "how long to wait for those to start, and twice that for a silent one (30s)"},
    {0},
};
static const struct command merge_command = {.run = command_merge};

static const struct subcommand merge_subcommand = SUBCOMMAND(
    "merge", merge_command, "Writes one timeline of a recorded job, with its clocks aligned",
    merge_options, writing_options, export_options);

const struct subcommand *const timeline_subcommands[] = {
    &merge_subcommand,
    &view_subcommand,
    NULL,
};
