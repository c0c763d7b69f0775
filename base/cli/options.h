/* Command lines, parsed and explained from one table. */
#ifndef BASE_CLI_OPTIONS_H
#define BASE_CLI_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a value is stored as. */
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
    size_t offset; /* in the settings */
    const char *value;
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
    char **items; /* ends with NULL; part of argv, which is reordered */
    int count;
    bool after_dashes; /* all of them follow "--" */
};

#define OPTIONS_PROCEED (-1)

/* Reads argv[1] onward. Returns OPTIONS_PROCEED, or the exit status once it has printed the help,
 * the version or an error. */
int options_parse(const struct command_spec *command, int argc, char **argv, void *settings,
                  struct operands *operands);

/* The values of OPTION_DURATION and OPTION_SIZE, for text from elsewhere, such as a variable.
 * False, with the result untouched, for anything else. */
bool options_parse_duration(const char *text, int64_t *ns);
bool options_parse_size(const char *text, int64_t *bytes);

/* Prints the error with a pointer to the help, and returns EXIT_USAGE. */
int options_reject(const struct command_spec *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
