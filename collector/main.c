/* main() of `collector`. It runs a subcommand, or one of the internal tasks that a collector or an
 * agent starts it for. With neither, it collects a single job. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/net/address.h"
#include "collector/cli/subcommand.h"
#include "collector/job/timeline_task.h"
#include "collector/server/single_job.h"
#include "proto/contact.h"
#include "store/file_names.h"

/* The table of subcommands, in the order of --help. X(word) stands for word_subcommand, which a
 * file in collector/cli defines; see subcommand.h. */
/* clang-format off */
#define SUBCOMMANDS(X) \
    X(report) X(advise) X(stragglers) X(steps) X(predict) X(bandwidth) X(top) X(memory) X(hang) \
    X(merge) X(view) \
    X(serve) X(status) X(capture) X(download) X(token)
/* clang-format on */

#define DECLARE(word) extern const struct subcommand word##_subcommand;
#define ADDRESS_OF(word) &word##_subcommand,

SUBCOMMANDS(DECLARE)
static const struct subcommand *const subcommands[] = {SUBCOMMANDS(ADDRESS_OF)};

/* cmake/manuals.cmake reads this list, to generate the manual pages and bash completion. */
static void list_subcommands(void)
{
    printf("\nCommands, each with its own --help:\n");
    for (size_t i = 0; i < ARRAY_LEN(subcommands); i++)
        printf("  %-12s%s\n", subcommands[i]->word, subcommands[i]->summary);
}

static const struct option_spec serve_options[] = {
    TIMELINE_OPTION,
    {"listen", 0, OPTION_TEXT, SETTING_AT(listen), "[HOST][:PORT]",
     "address to listen on (port 7317 if free, on every interface)"},
    LINGER_OPTION,
    {0},
};

static const struct command_spec serve_spec = {
    .name = "collector",
    .usage = "Usage: collector --out FILE [OPTION...]\n"
             "       collector --out FILE [OPTION...] -- mpirun -np 8 gpuagent ./train\n"
             "       collector COMMAND [INPUT...] [OPTION...]\n"
             "\n"
             "Receives one job's events from its gpuagents, writes its timeline and exits. Agents\n"
             "find it through " CONTACT_FILE " in the working directory. With a launcher\n"
             "after --, it starts the job itself, and no shared directory is needed.\n",
    .options = {serve_options, writing_options, export_options, receiving_options,
                analysis_options},
    .operands_are_command = true,
    .print_more_help = list_subcommands,
};

/* Drops a per-job token from the environment, since that is meant for a shared collector. A
 * collector for a single job then generates its own token, which the agents get from its contact
 * file or through the launcher. */
static void forget_token_for_one_job(void)
{
    struct contact given = {0};
    struct error ignored;

    if (contact_token_from_environment(&given, &ignored) > 0 &&
        token_names_job(given.token, given.job)) {
        unsetenv(CONTACT_TOKEN_VARIABLE);
        unsetenv("OMPI_" CONTACT_TOKEN_VARIABLE);
        unsetenv(CONTACT_TOKEN_FILE_VARIABLE);
        unsetenv("OMPI_" CONTACT_TOKEN_FILE_VARIABLE);
    }
}

/* `collector --out FILE`: collects one job, and starts its launcher if one follows "--". */
static int serve(int argc, char **argv, struct settings *settings)
{
    struct operands launcher;
    struct error err;

    settings_read_environment(settings);
    int status = options_parse(&serve_spec, argc, argv, settings, &launcher);

    if (status != OPTIONS_PROCEED)
        return status;
    if (argc == 1)
        return options_reject(&serve_spec,
                              "give --out FILE to collect a job, or a command such as 'report'");
    if (launcher.count && !launcher.after_dashes)
        return options_reject(&serve_spec,
                              "'%s' is not a command here; a command comes first, and a launcher "
                              "after --",
                              launcher.items[0]);
    if (settings_check_receiving(settings, &err) < 0 ||
        tls_setup(&settings->tls, launcher.count ? TLS_LAUNCHER : TLS_SERVER, &err) < 0)
        return options_reject(&serve_spec, "%s", err.message);

    struct path here = path_absolute(".");
    struct single_job_request request = {
        .analysis = settings->request.analysis,
        .listen = settings->listen,
        .directory = here.text,
        .options = settings->run,
        .launcher = launcher.count ? launcher.items : NULL,
    };
    request.analysis.timeline = settings->request.out ? settings->request.out : DEFAULT_TIMELINE;
    if (launcher.count)
        forget_token_for_one_job();
    return single_job_run(&request);
}

/* Collects the job of a gpuagent that found no collector and started one. `words` follow
 * SELF_START_ARGUMENT: the job's name, its directory, the timeline and the address to listen on. */
static int serve_for_agent(char **words, struct settings *settings)
{
    struct single_job_request request = {
        .analysis = settings->request.analysis,
        .job = words[0],
        .directory = words[1],
        .listen = words[3],
    };
    struct error err;

    request.analysis.timeline = words[2];
    dup2(SELF_START_FD, STDERR_FILENO);
    close(SELF_START_FD);
    settings_read_environment(settings);
    if (settings_check_receiving(settings, &err) < 0)
        return log_failure(&err);
    request.options = settings->run;
    request.options.forwards_to_rank_0 = true;
    forget_token_for_one_job();
    /* Use rank 0's directory, so that the paths in the summary are valid there. */
    if (chdir(request.directory) < 0)
        log_warning("cannot enter %s: %s", request.directory, strerror(errno));
    return single_job_run(&request);
}

int main(int argc, char **argv)
{
    struct settings settings = settings_default();

    if (argc == 6 && !strcmp(argv[1], SELF_START_ARGUMENT))
        return serve_for_agent(argv + 2, &settings);
    if (argc == 2 + LIVE_BANDWIDTH_WORDS && !strcmp(argv[1], LIVE_BANDWIDTH_ARGUMENT))
        return live_bandwidth_main(argv + 2);
    if (argc == 2 + TIMELINE_TASK_WORDS && !strcmp(argv[1], TIMELINE_TASK_ARGUMENT))
        return timeline_task_main(argv + 2);
    for (size_t i = 0; argc > 1 && i < ARRAY_LEN(subcommands); i++) {
        if (!strcmp(argv[1], subcommands[i]->word))
            return subcommands[i]->run(subcommands[i], argc - 1, argv + 1);
    }
    return serve(argc, argv, &settings);
}
