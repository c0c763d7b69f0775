#include "collector/cli/subcommand.h"

#include <stdio.h>

#include "store/file_names.h"

static const struct subcommand *const *const families[] = {answer_subcommands, timeline_subcommands,
                                                           live_subcommands};

#define EACH_SUBCOMMAND(each)                                       \
    for (size_t family = 0; family < ARRAY_LEN(families); family++) \
        for (const struct subcommand *const *(each) = families[family]; *(each); (each)++)

const struct subcommand *subcommand_find(const char *word)
{
    EACH_SUBCOMMAND (each) {
        if (!strcmp((*each)->word, word))
            return *each;
    }
    return NULL;
}

void subcommand_list(void)
{
    printf("\nCommands, each with its own --help:\n");
    EACH_SUBCOMMAND (each) {
        printf("  %-12s%s\n", (*each)->word, (*each)->summary);
    }
}

int subcommand_read_inputs(const struct subcommand *self, int argc, char **argv)
{
    struct settings settings = settings_default();
    struct operands inputs;
    struct error err;
    int status = options_parse(&self->spec, argc, argv, &settings, &inputs);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!inputs.count)
        return options_reject(&self->spec, "name an input, as in 'collector %s %s'", self->word,
                              self->command->run == command_merge ? "cluster_trace.store"
                                                                  : DEFAULT_TIMELINE);
    if (selection_check(&settings.request.analysis.input.selection, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    settings.request.analysis.input.paths = inputs.items;
    settings.request.analysis.input.count = (size_t)inputs.count;
    return self->command->run(self->command, &settings.request);
}
