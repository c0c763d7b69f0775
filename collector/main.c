#include <stdio.h>
#include <unistd.h>

#include "analysis/pace/text.h"
#include "analysis/render_html.h"
#include "analysis/render_json.h"
#include "analysis/render_text.h"
#include "base/log.h"
#include "collector/collect.h"
#include "collector/settings.h"
#include "proto/address.h"
#include "proto/contact.h"
#include "store/naming.h"

#define INPUT_AT(member) AT(request.analysis.input.member)

static const struct option_spec analysis_options[] = {
    {"slow-below", 0, OPTION_FRACTION, AT(request.analysis.slow_fraction), "FRACTION",
     "a link is slow under this part of the typical rate (0.2)"},
    {"memory", 0, OPTION_SIZE, AT(request.analysis.memory_bytes), "SIZE",
     "for sorting events, which go to disk beyond it (160M)"},
    {0},
};

static const struct option_spec input_options[] = {
    {"attempt", 0, OPTION_NUMBER, INPUT_AT(attempt), "N",
     "of a job that was restarted (the latest)"},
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

#define TIMELINE_OPTION                                                 \
    {                                                                   \
        "out", 'o', OPTION_TEXT, AT(request.out), "FILE",               \
            "the timeline, as .json.gz or .json (" DEFAULT_TIMELINE ")" \
    }

static const struct option_spec serve_options[] = {
    TIMELINE_OPTION,
    {"listen", 0, OPTION_TEXT, AT(listen), "[HOST][:PORT]",
     "where to listen (port 7317 if free, on every interface)"},
    {"lost-after", 0, OPTION_DURATION, AT(silence_ns), "TIME",
     "give up on ranks that are silent this long (30s)"},
    {0},
};

static const struct option_spec merge_options[] = {TIMELINE_OPTION, {0}};

static const struct option_spec bandwidth_options[] = {BASELINE_OPTION, {0}};
static const struct option_spec format_options[] = {FORMAT_OPTION(""), {0}};
static const struct option_spec report_options[] = {FORMAT_OPTION("|html"), {0}};

static const struct option_spec answer_options[] = {
    {"table", 0, OPTION_TEXT, AT(request.table), "KEY", "which table of the JSON to give as CSV"},
    {"out", 'o', OPTION_TEXT, AT(request.out), "FILE",
     "write it here instead of to standard output"},
    {0},
};

static void add_bandwidth(const struct report *report, const struct json_value *answer,
                          struct buffer *out)
{
    render_text_bandwidth(report, out);
    traffic_add_text(answer, out);
}

static void add_memory(const struct report *report, const struct json_value *answer,
                       struct buffer *out)
{
    (void)report;
    memory_add_text(answer, out);
}

static void add_report(const struct report *report, const struct json_value *answer,
                       struct buffer *out)
{
    pace_add_advice(answer, out);
    buffer_add_char(out, '\n');
    render_text_report(report, out);
    pace_add_stragglers(answer, out);
    pace_add_steps(answer, out);
    top_add_brief_text(answer, out);
    memory_add_text(answer, out);
}

static void add_page(const char *json, const struct json_value *answer, struct buffer *out)
{
    (void)answer;
    render_html(json, out);
}

static const struct command merge_command = {.run = command_merge};
static const struct command bandwidth_command = {
    command_answer, {&traffic_question}, PART_TRAFFIC, false, "links", add_bandwidth, NULL};
static const struct command memory_command = {command_answer, {&memory_question}, 0,   false,
                                              "memory",       add_memory,         NULL};
static const struct command report_command = {
    command_answer,
    {&pace_question, &traffic_question, &top_question, &memory_question},
    PART_DESCRIPTION | PART_TRAFFIC,
    true,
    "ranks",
    add_report,
    add_page};

#define SUBCOMMAND(word, command, summary, ...)                                                  \
    {                                                                                            \
        word, summary, &command,                                                                 \
        {                                                                                        \
            .name = "collector " word,                                                           \
            .usage = "Usage: collector " word " INPUT... [OPTION...]\n\n" summary ".\n"          \
                     "An INPUT is a timeline, a job's store and spools, the traces of PyTorch, " \
                     "Nsight\n"                                                                  \
                     "Systems or another profiler, or a folder of those.\n",                     \
            .options = {__VA_ARGS__, input_options, analysis_options},                           \
        }                                                                                        \
    }

static const struct subcommand {
    const char *word;
    const char *summary;
    const struct command *command;
    struct command_spec spec;
} subcommands[] = {
    SUBCOMMAND("report", report_command,
               "Gives the verdict, and the main tables of all other commands", report_options,
               step_options, answer_options),
    SUBCOMMAND("advise", advise_command,
               "Ranks what slows the job by the time that mending it would save", step_options,
               format_options, answer_options),
    SUBCOMMAND("stragglers", stragglers_command, "Shows which ranks hold the others up, and why",
               step_options, format_options, answer_options),
    SUBCOMMAND("steps", steps_command,
               "Splits each step into compute, communication, waiting and idle time", step_options,
               format_options, answer_options),
    SUBCOMMAND("predict", predict_command, "Gives the time of a step after a change",
               predict_options, step_options, format_options, answer_options),
    SUBCOMMAND("bandwidth", bandwidth_command,
               "Shows the rate of each link and collective, and which links are slow",
               bandwidth_options, format_options, answer_options),
    SUBCOMMAND("top", top_command,
               "Shows where the time goes, by kernel, operation, scope, source line or device",
               top_options, answer_options),
    SUBCOMMAND("memory", memory_command, "Shows each device's peak of memory, and what held it",
               memory_options, format_options, answer_options),
    SUBCOMMAND("merge", merge_command,
               "Writes one timeline of a recorded job, with its clocks aligned", merge_options),
};

static void list_subcommands(void)
{
    printf("\nCommands, each with its own --help:\n");
    for (size_t i = 0; i < ARRAY_LEN(subcommands); i++)
        printf("  %-12s%s\n", subcommands[i].word, subcommands[i].summary);
}

static const struct command_spec serve_spec = {
    .name = "collector",
    .usage = "Usage: collector --out FILE [OPTION...]\n"
             "       collector --out FILE [OPTION...] -- mpirun -np 8 gpuagent ./train\n"
             "       collector COMMAND INPUT... [OPTION...]\n"
             "\n"
             "Receives one job's events from its gpuagents, writes its timeline and exits. Agents\n"
             "find it through " CONTACT_FILE " in the working directory. With a launcher\n"
             "after --, it starts the job itself, and no shared directory is needed.\n",
    .options = {serve_options, analysis_options},
    .operands_are_command = true,
    .print_more_help = list_subcommands,
};

static int run_subcommand(const struct subcommand *subcommand, int argc, char **argv,
                          struct settings *settings)
{
    struct operands inputs;
    struct error err;
    int status = options_parse(&subcommand->spec, argc, argv, settings, &inputs);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!inputs.count)
        return options_reject(
            &subcommand->spec, "name an input, as in 'collector %s %s'", subcommand->word,
            subcommand->command == &merge_command ? "cluster_trace.store" : DEFAULT_TIMELINE);
    if (selection_check(&settings->request.analysis.input.selection, &err) < 0)
        return options_reject(&subcommand->spec, "%s", err.message);
    settings->request.analysis.input.paths = inputs.items;
    settings->request.analysis.input.count = (size_t)inputs.count;
    return subcommand->command->run(subcommand->command, &settings->request);
}

static int serve(int argc, char **argv, struct settings *settings)
{
    struct operands launcher;
    struct address address;
    struct error err;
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
    if (settings->listen &&
        address_parse(settings->listen, strlen(settings->listen), &address, &err) < 0)
        return options_reject(&serve_spec, "%s", err.message);

    struct path here = path_absolute(".");
    struct collect_request request = {
        .analysis = settings->request.analysis,
        .listen = settings->listen,
        .directory = here.text,
        .silence_ns = settings->silence_ns,
        .launcher = launcher.count ? launcher.items : NULL,
    };
    request.analysis.timeline = settings->request.out ? settings->request.out : DEFAULT_TIMELINE;
    return collect_run(&request);
}

/* `words` are those that follow SELF_START_ARGUMENT. */
static int serve_for_agent(char **words, const struct settings *settings)
{
    struct collect_request request = {
        .analysis = settings->request.analysis,
        .job = words[0],
        .directory = words[1],
        .listen = words[3],
        .silence_ns = settings->silence_ns,
    };

    request.analysis.timeline = words[2];
    dup2(SELF_START_FD, STDERR_FILENO);
    close(SELF_START_FD);
    /* So that the summary names files as rank 0 sees them. */
    if (chdir(request.directory) < 0)
        log_warning("cannot enter %s: %s", request.directory, strerror(errno));
    return collect_run(&request);
}

int main(int argc, char **argv)
{
    struct settings settings = {
        .request.analysis = {.input.attempt = UNKNOWN,
                             .memory_bytes = ANALYSE_DEFAULT_MEMORY_BYTES,
                             .slow_fraction = ANALYSE_DEFAULT_SLOW_FRACTION},
        .silence_ns = COLLECT_DEFAULT_SILENCE_NS,
    };

    if (argc == 6 && !strcmp(argv[1], SELF_START_ARGUMENT))
        return serve_for_agent(argv + 2, &settings);
    for (size_t i = 0; argc > 1 && i < ARRAY_LEN(subcommands); i++) {
        if (!strcmp(argv[1], subcommands[i].word))
            return run_subcommand(&subcommands[i], argc - 1, argv + 1, &settings);
    }
    return serve(argc, argv, &settings);
}
