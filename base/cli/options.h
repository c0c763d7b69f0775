/* Parses a command line from tables of options. The same tables produce the help (help.h). */
#ifndef BASE_CLI_OPTIONS_H
#define BASE_CLI_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How an option's value is parsed, and the C type in which it is stored. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_CHOICE,   /* int: its position among the '|'-separated words of `value` */
    OPTION_NUMBER,   /* int64_t, not negative */
    OPTION_FRACTION, /* double, from 0 to 1 */
    OPTION_FACTOR,   /* double, above 0 */
    OPTION_DURATION, /* int64_t ns, from "30", "30s", "250ms", "2m", "1h" or "7d" */
    OPTION_SIZE,     /* int64_t bytes, from "4096", "64K", "32M", "1G" or "2T": powers of 1024 */
};

struct option_spec {
    const char *name; /* NULL ends a table */
    char letter;
    enum option_kind kind;
    size_t offset;     /* where the value goes in the settings struct */
    const char *value; /* what the help calls the value, such as "FILE" */
    const char *help;
};

struct command_spec {
    const char *name;
    const char *usage; /* the start of the help, above the options */
    const struct option_spec *options[8];
    bool operands_are_command; /* options end at the first operand */
    void (*print_more_help)(void);
    void (*before_rejecting)(void);
};

struct operands {
    char **items; /* ends with NULL; points into argv, which is reordered */
    int count;
    bool after_dashes; /* all operands came after "--" */
};

#define OPTIONS_PROCEED (-1)

/* Parses argv[1] onward into `settings` and `operands`. Returns OPTIONS_PROCEED if the command
 * should run. Otherwise it has printed the help, the version or an error, and returns the exit
 * status. */
int options_parse(const struct command_spec *command, int argc, char **argv, void *settings,
                  struct operands *operands);

/* Parse a duration or size from elsewhere, such as an environment variable, as the options do. If
 * the text is invalid, they return false and leave the result unchanged. */
bool options_parse_duration(const char *text, int64_t *ns);
bool options_parse_size(const char *text, int64_t *bytes);

/* Prints a usage error that refers to --help, and returns EXIT_USAGE. */
int options_reject(const struct command_spec *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
