/* A word after `collector`, with its options and what it runs. */
#ifndef COLLECTOR_CLI_SUBCOMMAND_H
#define COLLECTOR_CLI_SUBCOMMAND_H

#include "collector/cli/settings.h"

struct subcommand {
    const char *word;
    const char *summary;

    /* argv[0] is the word. Returns the exit status. */
    int (*run)(const struct subcommand *self, int argc, char **argv);
    const struct command *command; /* for subcommand_read_inputs() */
    struct command_spec spec;
};

/* Runs a command whose operands are INPUTs and whose options lie in struct settings. */
int subcommand_read_inputs(const struct subcommand *self, int argc, char **argv);

#define SUBCOMMAND(word, command, summary, ...)                                                  \
    {                                                                                            \
        word, summary, subcommand_read_inputs, &command,                                         \
        {                                                                                        \
            .name = "collector " word,                                                           \
            .usage = "Usage: collector " word " INPUT... [OPTION...]\n\n" summary ".\n"          \
                     "An INPUT is a timeline, a job's store and spools, the traces of PyTorch, " \
                     "Nsight\n"                                                                  \
                     "Systems or another profiler, or a folder of those.\n",                     \
            .options = {__VA_ARGS__, input_options, analysis_options},                           \
        }                                                                                        \
    }

/* Each is ended by NULL. */
extern const struct subcommand *const answer_subcommands[], *const timeline_subcommands[],
                                                                *const live_subcommands[];

/* NULL if there is none. */
const struct subcommand *subcommand_find(const char *word);

/* Prints the end of the help. */
void subcommand_list(void);

#endif
