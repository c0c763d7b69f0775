#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/net/address.h"
#include "collector/cli/subcommand.h"
#include "collector/job/timeline_task.h"
#include "collector/server/single_job.h"
#include "proto/contact.h"
#include "store/file_names.h"

static const struct option_spec serve_options[] = {
    TIMELINE_OPTION,
    {"listen", 0, OPTION_TEXT, AT(listen), "[HOST][:PORT]",
     "where to listen (port 7317 if free, on every interface)"},
    LINGER_OPTION,
    {0},
};

static const struct command_spec serve_spec = {
    .name = "collector",
    .usage = "Usage: collector --out FILE [OPTION...]\n"
             "       collector --out FILE [OPTION...] -- mpirun -np 8 gpuagent ./train\n"
             "       collector COMMAND INPUT... [OPTION...]\n"
             "\n"
             "Receives one job's events from its gpuagents, writes its timeline and exits. Agents\n"
             "find it through " CONTACT_FILE " in the working directory. With a launcher\n"
             "after --, it starts the job itself, and no shared directory is needed.\n",
    .options = {serve_options, writing_options, export_options, receiving_options,
                analysis_options},
    .operands_are_command = true,
    .print_more_help = subcommand_list,
};

/* Such a token is for some shared collector. One that serves a single job then makes its own, which
 * the agents learn from its contact file or through the launcher. */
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

/* `words` are those that follow SELF_START_ARGUMENT. */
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
    request.options.tells_rank_0 = true;
    forget_token_for_one_job();
    /* So that the summary names files as rank 0 sees them. */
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
    const struct subcommand *subcommand = argc > 1 ? subcommand_find(argv[1]) : NULL;

    if (subcommand)
        return subcommand->run(subcommand, argc - 1, argv + 1);
    return serve(argc, argv, &settings);
}
