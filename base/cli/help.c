#include "base/cli/help.h"

#include <stdio.h>

#include "base/array.h"
#include "base/text.h"

#define USAGE_PREFIX "Usage: "

static const struct option_spec common_options[] = {
    {.name = "help", .letter = 'h', .help = "print this help"},
    {.name = "version", .help = "print the version"},
};

static void each_option(const struct command_spec *command,
                        void (*print)(const struct option_spec *option))
{
    for (size_t i = 0; i < ARRAY_LEN(command->options); i++) {
        for (const struct option_spec *o = command->options[i]; o && o->name; o++)
            print(o);
    }
    for (size_t i = 0; i < ARRAY_LEN(common_options); i++)
        print(&common_options[i]);
}

static void print_option(const struct option_spec *option)
{
    int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");

    width += printf("--%s %s", option->name, option->value ? option->value : "");
    printf("%*s%s\n", MAX(30 - width, 1), "", option->help);
}

static void print_help(const struct command_spec *command)
{
    printf("%s\nOptions:\n", command->usage);
    each_option(command, print_option);
    if (command->print_more_help)
        command->print_more_help();
}

/* Prints part of one line, escaped for roff. Dashes and quotes stay ASCII, so that commands can be
 * copied from the page. */
static void print_roff(const char *text, size_t size_bytes)
{
    static const char *const escapes[256] = {
        ['\\'] = "\\e", ['-'] = "\\-", ['\''] = "\\(aq", ['|'] = "|\\:"};

    printf("\\&");
    for (size_t i = 0; i < size_bytes && text[i]; i++) {
        const char *escape = escapes[(uint8_t)text[i]];
        if (escape)
            printf("%s", escape);
        else
            putchar(text[i]);
    }
}

static void print_man_option(const struct option_spec *option)
{
    printf(".TP\n\\fB");
    if (option->letter)
        printf("\\-%c\\fR, \\fB", option->letter);
    printf("\\-\\-");
    print_roff(option->name, SIZE_MAX);
    if (option->value) {
        printf(" \\fI");
        print_roff(option->value, SIZE_MAX);
    }
    printf("\\fR\n");
    print_roff(option->help, SIZE_MAX);
    putchar('\n');
}

/* A usage text has the forms of the command, then an empty line, then prose with indented
 * examples. */
static void print_man_usage(const char *line)
{
    bool in_forms = true;

    printf(".SH SYNOPSIS\n");
    while (*line) {
        size_t size = strcspn(line, "\n"), indent = strspn(line, " ");

        if (text_after(line, USAGE_PREFIX))
            indent = strlen(USAGE_PREFIX);
        if (size) {
            const char *after_prose = indent ? ".fi\n.RE\n" : "";

            printf("%s", indent && !in_forms ? ".RS\n.nf\n" : "");
            print_roff(line + indent, size - indent);
            printf("\n%s", in_forms ? ".br\n" : after_prose);
        } else {
            printf("%s", in_forms ? ".SH DESCRIPTION\n" : ".PP\n");
            in_forms = false;
        }
        line += size + (line[size] == '\n');
    }
}

/* Prints the sections between NAME and SEE ALSO. */
static void print_man(const struct command_spec *command)
{
    print_man_usage(command->usage);
    printf(".SH OPTIONS\n");
    each_option(command, print_man_option);
}

/* Tells bash what follows the option: nothing, one of several words, a FILE, a DIR, or ANY text. */
static void print_bash_option(const struct option_spec *option)
{
    const char *value = option->value ? option->value : "";
    const char *follows = "ANY";

    if (option->kind == OPTION_FLAG)
        follows = "";
    else if (option->kind == OPTION_CHOICE)
        follows = value;
    else if (option->kind == OPTION_TEXT && !strstr(value, "HOST") && strcmp(value, "LIST") != 0)
        follows = !strcmp(value, "DIR") ? "DIR" : "FILE";

    printf(" [--%s]='%s'", option->name, follows);
    if (option->letter)
        printf(" [-%c]='%s'", option->letter, follows);
}

/* Prints one arm of the case statement in cmake/completion.bash.in. */
static void print_bash(const struct command_spec *command)
{
    printf("    '%s') runs_command=%d options=(", command->name, command->operands_are_command);
    each_option(command, print_bash_option);
    printf(" ) ;;\n");
}

bool help_print(const struct command_spec *command, const char *word)
{
    if (!strcmp(word, "--help") || !strcmp(word, "-h"))
        print_help(command);
    else if (!strcmp(word, "--help=man"))
        print_man(command);
    else if (!strcmp(word, "--help=bash"))
        print_bash(command);
    else
        return false;
    return true;
}
