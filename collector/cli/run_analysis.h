/* Runs analyse() for a subcommand, and prints its result, summary or failure. */
#ifndef COLLECTOR_CLI_RUN_ANALYSIS_H
#define COLLECTOR_CLI_RUN_ANALYSIS_H

#include "collector/cli/find_input.h"

#define INPUT_HELP                                                                    \
    "An INPUT is a timeline, a job's store or spools, a trace from PyTorch, Nsight\n" \
    "Systems or another profiler, or a folder of those.\n"

/* Defines WORD_subcommand for the struct analysis_command named WORD_command. The further arguments
 * are up to four tables of options, one of which has FORMAT_OPTION. */
#define ANALYSIS_SUBCOMMAND(word, summary, ...)                                                   \
    SUBCOMMAND(word, run_analysis_subcommand, &word##_command, "[INPUT...] [OPTION...]", summary, \
               INPUT_HELP                                                                         \
               "With no INPUT or --job, it reads the store that was written last here.\n",        \
               __VA_ARGS__, result_options, find_input_options, input_options, analysis_options)

/* The `analyses` of a command that runs one. `member` is its part of struct analysis_options. */
/* clang-format off */
#define ONE_ANALYSIS(analysis, member, add_text) \
    (const struct analysis_entry[2]){{&(analysis), OPTIONS_OF(member), add_text}}
/* clang-format on */

/* Parses the command line, finds the input and runs self->analysis. Returns the exit status. */
int run_analysis_subcommand(const struct subcommand *self, int argc, char **argv);

/* Analyses the request's input, prints its warnings, and writes the result. Returns the exit
 * status. */
analysis_runner run_analysis;

/* Writes the request's timeline or exports, and prints the summary or the failure. Returns the exit
 * status. */
int run_analysis_merge(const struct analysis_request *request);

#endif
