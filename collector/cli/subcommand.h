/* A subcommand: the word after `collector`, its options, and the function that runs it.
 *
 * To add one, use SUBCOMMAND in a new file of this folder, and add its word to the table in
 * collector/main.c. Its --help, manual page and bash completion are generated from that. For a
 * command that prints the result of an analysis, use ANALYSIS_SUBCOMMAND from run_analysis.h. */
#ifndef COLLECTOR_CLI_SUBCOMMAND_H
#define COLLECTOR_CLI_SUBCOMMAND_H

#include "collector/cli/settings.h"

struct analysis_command;

/* Returns the exit status. */
typedef int analysis_runner(const struct analysis_command *command,
                            struct command_request *request);

/* What an analysis subcommand computes, and how it shows the result. */
struct analysis_command {
    const struct analysis_entry *analyses; /* ends with a zeroed entry */
    const char *table;                     /* the default for --format csv */
    unsigned parts;                        /* enum report_part */

    /* Each analysis gives only its main tables, as one section of a larger result. */
    bool brief;

    /* Have a running job flush CUPTI's buffers first. That shows which kernels have ended, but
     * loses the records of those still running, so only `hang` does it. */
    bool flushes_gpus;

    /* The rest are optional. This appends what comes before all tables in the text, and must begin
     * with any failure or hang. Without it, the text begins with one sentence about those. */
    void (*add_verdict)(const struct json_value *result, struct buffer *out);

    /* Renders FORMAT_OWN, which is otherwise the HTML page. */
    void (*add_own)(const struct json_value *result, struct buffer *out);

    /* Completes and checks the options before any work. A failure is a usage error. */
    int (*check)(struct command_request *request, struct error *err);

    analysis_runner *run; /* replaces run_analysis() */
};

struct subcommand {
    const char *word;
    const char *summary; /* one line, for `collector --help` and the manual page */

    /* argv[0] is the word. Returns the exit status. */
    int (*run)(const struct subcommand *self, int argc, char **argv);
    struct command_spec spec;
    const struct analysis_command *analysis; /* for run_analysis_subcommand() */
};

/* Defines WORD_subcommand. `operands` follows the word in the usage line, `details` follows the
 * summary in the help, and the further arguments are the tables of options. */
#define SUBCOMMAND(word, run, analysis, operands, summary, details, ...)                          \
    const struct subcommand word##_subcommand = {                                                 \
        #word,                                                                                    \
        summary,                                                                                  \
        run,                                                                                      \
        {"collector " #word, "Usage: collector " #word " " operands "\n\n" summary ".\n" details, \
         .options = {__VA_ARGS__}},                                                               \
        analysis}

#endif
