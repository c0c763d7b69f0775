#include "base/cli/options.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/cli/help.h"
#include "base/log.h"

struct option_unit {
    const char *suffix;
    double factor;
};

static const struct option_unit no_units[] = {{"", 1}, {0}};
static const struct option_unit time_units[] = {{"", 1e9},      {"s", 1e9},  {"ms", 1e6},
                                                {"us", 1e3},    {"m", 6e10}, {"h", 3.6e12},
                                                {"d", 8.64e13}, {0}};
static const struct option_unit size_units[] = {
    {"", 1},         {"K", 0x1p10},
    {"M", 0x1p20},   {"G", 0x1p30},
    {"T", 0x1p40},   {"KiB", 0x1p10},
    {"MiB", 0x1p20}, {"GiB", 0x1p30},
    {"TiB", 0x1p40}, {"Ki", 0x1p10},
    {"Mi", 0x1p20},  {"Gi", 0x1p30},
    {"Ti", 0x1p40},  {0},
};

int options_reject(const struct command_spec *command, const char *format, ...)
{
    char message[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    if (command->before_rejecting)
        command->before_rejecting();
    log_error("%s; see '%s --help'", message, command->name);
    return EXIT_USAGE;
}

static void print_version(void)
{
    static const char *const with[] = {"without", "with"};

    printf("clustertrace " CLUSTERTRACE_VERSION " (%s CUPTI, %s NVTX, %s Open MPI)\n",
           with[HAVE_CUPTI], with[HAVE_NVTX], with[HAVE_MPI]);
}

/* Finds the option for a word such as --name, --name=value, -n or -nvalue. Sets *value if the word
 * includes one. */
static const struct option_spec *find(const struct command_spec *command, const char *word,
                                      const char **value)
{
    size_t size = strcspn(word + 2, "=");

    for (size_t i = 0; i < ARRAY_LEN(command->options); i++) {
        for (const struct option_spec *o = command->options[i]; o && o->name; o++) {
            if (word[1] == '-' && strlen(o->name) == size && !strncmp(word + 2, o->name, size))
                *value = word[2 + size] ? word + 3 + size : NULL;
            else if (word[1] == o->letter)
                *value = word[2] ? word + 2 : NULL;
            else
                continue;
            return o;
        }
    }
    return NULL;
}

static bool parse_quantity(const char *text, const struct option_unit *units, double *result)
{
    char *suffix;
    double number = strtod(text, &suffix);

    for (; suffix != text && units->suffix; units++) {
        if (!strcasecmp(suffix, units->suffix)) {
            *result = number * units->factor;
            return *result >= 0 && *result < 0x1p62;
        }
    }
    return false;
}

static bool parse_choice(const char *text, const char *choices, int *position)
{
    for (*position = 0; *choices; ++*position) {
        size_t size = strcspn(choices, "|");

        if (strlen(text) == size && !strncmp(text, choices, size))
            return true;
        choices += size + (choices[size] == '|');
    }
    return false;
}

static bool parse_whole(const char *text, const struct option_unit *units, int64_t *result)
{
    double number;

    if (!parse_quantity(text, units, &number) ||
        (units == no_units && number != (double)(int64_t)number))
        return false;
    *result = (int64_t)number;
    return true;
}

bool options_parse_duration(const char *text, int64_t *ns)
{
    return parse_whole(text, time_units, ns);
}

bool options_parse_size(const char *text, int64_t *bytes)
{
    return parse_whole(text, size_units, bytes);
}

/* Parses and stores a value. Returns NULL on success, or else a description of what was
 * expected. */
static const char *store(const struct option_spec *option, const char *text, void *slot)
{
    switch (option->kind) {
    case OPTION_FLAG:
        *(bool *)slot = true;
        return text ? "no value" : NULL;
    case OPTION_TEXT:
        *(const char **)slot = text;
        return *text ? NULL : "a value";
    case OPTION_CHOICE:
        return parse_choice(text, option->value, slot) ? NULL : option->value;
    case OPTION_FRACTION:
        return parse_quantity(text, no_units, slot) && *(double *)slot <= 1
                   ? NULL
                   : "a number from 0 to 1";
    case OPTION_FACTOR:
        return parse_quantity(text, no_units, slot) && *(double *)slot > 0 ? NULL
                                                                           : "a number above 0";
    case OPTION_NUMBER:
        return parse_whole(text, no_units, slot) ? NULL : "a whole number";
    case OPTION_DURATION:
        return options_parse_duration(text, slot) ? NULL : "a duration such as 30s or 250ms";
    case OPTION_SIZE:
        return options_parse_size(text, slot) ? NULL : "a size such as 64M";
    }
    return NULL;
}

/* Parses the option at argv[*at]. If its value is the next word, advances *at to that. */
static int parse_option(const struct command_spec *command, char **argv, int *at, void *settings)
{
    const char *word = argv[*at], *value = NULL;

    if (help_print(command, word))
        return EXIT_DONE;
    if (!strcmp(word, "--version")) {
        print_version();
        return EXIT_DONE;
    }

    const struct option_spec *option = find(command, word, &value);
    if (!option)
        return options_reject(command, "unknown option %s", word);
    if (option->kind != OPTION_FLAG && !value && (!(value = argv[++*at]) || !strcmp(value, "--")))
        return options_reject(command, "--%s needs a value: %s", option->name, option->value);

    const char *expected = store(option, value, (char *)settings + option->offset);
    if (expected)
        return options_reject(command, "--%s takes %s, not '%s'", option->name, expected, value);
    return OPTIONS_PROCEED;
}

int options_parse(const struct command_spec *command, int argc, char **argv, void *settings,
                  struct operands *operands)
{
    bool options_ended = false;

    *operands = (struct operands){.items = argv + 1};
    for (int at = 1; at < argc; at++) {
        if (options_ended || argv[at][0] != '-' || !argv[at][1]) {
            operands->items[operands->count++] = argv[at];
            options_ended |= command->operands_are_command;
        } else if (!strcmp(argv[at], "--")) {
            operands->after_dashes = !operands->count;
            options_ended = true;
        } else {
            int status = parse_option(command, argv, &at, settings);
            if (status != OPTIONS_PROCEED)
                return status;
        }
    }
    operands->items[operands->count] = NULL;
    return OPTIONS_PROCEED;
}
