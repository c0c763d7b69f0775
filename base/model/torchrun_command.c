#include "base/model/torchrun_command.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

static bool is_launcher_module(const char *name)
{
    return name &&
           (!strcmp(name, "torch.distributed.run") || !strcmp(name, "torch.distributed.launch"));
}

/* Skips Python's own options, which may be combined, as in -um. Returns torchrun's arguments, or
 * NULL. */
static char *const *skip_python(char *const *words)
{
    for (; *words && (*words)[0] == '-'; words++) {
        const char *valued = (*words)[1] == '-' ? NULL : strpbrk(*words, "cmWX");

        if (!valued)
            continue;
        const char *value = valued[1] ? valued + 1 : *++words;

        if (!value || *valued == 'c')
            return NULL;
        if (*valued == 'm')
            return is_launcher_module(value) ? words + 1 : NULL;
    }
    return *words && !strcmp(path_last_part(*words), "torchrun") ? words + 1 : NULL;
}

char *const *torchrun_command_launcher_arguments(char *const command[])
{
    const char *program = path_last_part(command[0]);

    if (!strcmp(program, "torchrun"))
        return command + 1;
    return text_after(program, "python") ? skip_python(command + 1) : NULL;
}

bool torchrun_command_is_launcher(void)
{
    const char *program = program_invocation_short_name;
    /* The first words are enough to decide. */
    char text[2048] = {0}, *words[32] = {0};
    size_t count = 0;

    /* Avoids reading the file in all other programs. */
    if (!text_after(program, "python") && strcmp(program, "torchrun") != 0)
        return false;
    if (file_read_text("/proc/self/cmdline", text, sizeof(text) - 1) < 0)
        return false;
    for (char *word = text; *word && count < ARRAY_LEN(words) - 1; word += strlen(word) + 1)
        words[count++] = word;
    return count && torchrun_command_launcher_arguments(words);
}
