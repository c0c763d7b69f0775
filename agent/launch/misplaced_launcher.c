#include "agent/launch/misplaced_launcher.h"

#include <unistd.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process/child.h"
#include "base/text.h"

/* The options that take no value (flags) or two (pairs), without their dashes and separated by
 * spaces. Any other option takes one value. */
static const char mpirun_flags[] =
    " allow-run-as-root bycore bynode byslot display-allocation display-map genvall genvnone l "
    "merge-stderr-to-stdout nolocal nooversubscribe oversubscribe pernode prepend-rank q quiet "
    "report-bindings tag-output timestamp-output use-hwthread-cpus v verbose ";
static const char mpirun_pairs[] = " env genv gmca mca pmixmca prtemca ";
static const char srun_flags[] =
    " K O Q container-mount-home container-remap-root container-writable contiguous exact "
    "exclusive kill-on-bad-exit l label no-container-mount-home overcommit overlap oversubscribe "
    "pty quiet s u unbuffered v verbose ";

/* Programs that only run the rest of their command line. */
static const char wrappers[] = " env nice nohup numactl stdbuf taskset time timeout ";

static const struct launcher_syntax {
    const char *name; /* which a suffix such as ".openmpi" may follow */
    const char *flags, *pairs;
    bool joins_values; /* as in -N2 */
} launchers[] = {
    {"mpirun", mpirun_flags, mpirun_pairs, false},
    {"mpiexec", mpirun_flags, mpirun_pairs, false},
    {"orterun", mpirun_flags, mpirun_pairs, false},
    {"prterun", mpirun_flags, mpirun_pairs, false},
    {"srun", srun_flags, "", true},
};

static const struct launcher_syntax *find_launcher(const char *program)
{
    for (size_t i = 0; i < ARRAY_LEN(launchers); i++) {
        const char *rest = text_after(path_last_part(program), launchers[i].name);

        if (rest && (!*rest || *rest == '.'))
            return &launchers[i];
    }
    return NULL;
}

static int count_values(const struct launcher_syntax *launcher, const char *option)
{
    const char *name = option + strspn(option, "-");
    struct path word = path_format(" %s ", name);
    bool is_joined = launcher->joins_values && name == option + 1 && strlen(name) > 1;

    if (!*name || is_joined || strchr(name, '=') || strstr(launcher->flags, word.text))
        return 0;
    return strstr(launcher->pairs, word.text) ? 2 : 1;
}

/* The word that the launcher would run, or NULL if its options do not show that. */
static char *const *find_program(const struct launcher_syntax *launcher, char *const *words)
{
    struct error ignored;

    while (*words && (*words)[0] == '-') {
        for (int skipped = 1 + count_values(launcher, *words); *words && skipped; skipped--)
            words++;
    }
    if (!*words)
        return NULL;
    /* An option that the lists above lack would have made an argument look like the program. */
    bool is_program = file_exists(*words) ? access(*words, X_OK) == 0
                                          : child_check_command(*words, &ignored) == 0;

    return is_program ? words : NULL;
}

/* Appends words, quoted for the shell, up to `end` or the terminating NULL. */
static void add_words(struct buffer *line, char *const *words, char *const *end)
{
    for (; *words && words != end; words++) {
        buffer_add_char(line, ' ');
        text_add_shell_word(line, *words);
    }
}

/* Appends the launcher's arguments, inserting gpuagent before each program that lacks it. A colon
 * separates the programs of one job. Returns the number of insertions, or -1 if a program cannot be
 * found. */
static int add_arguments(struct buffer *line, const struct launcher_syntax *launcher,
                         char *const *words, char *const argv[], char *const command[])
{
    int wrapped = 0;

    while (*words) {
        char *const *program = find_program(launcher, words + !strcmp(*words, ":"));

        if (!program)
            return -1;
        add_words(line, words, program);
        if (strcmp(path_last_part(*program), "gpuagent") != 0) {
            add_words(line, argv, command);
            wrapped++;
        }
        for (words = program; *words && strcmp(*words, ":") != 0;)
            words++;
        add_words(line, program, words);
    }
    return wrapped;
}

void misplaced_launcher_check(char *const argv[], char *const command[])
{
    bool is_wrapped = strstr(wrappers, path_format(" %s ", path_last_part(command[0])).text);
    char *const *word = command;
    struct buffer line = {0};

    while (is_wrapped && word[1] && !find_launcher(*word))
        word++;
    const struct launcher_syntax *launcher = find_launcher(*word);

    if (!launcher || !word[1])
        return;
    add_words(&line, command, word + 1);
    int wrapped = add_arguments(&line, launcher, word + 1, argv, command);

    if (wrapped < 0) {
        line.size = 0;
        buffer_printf(&line, " %s OPTION... gpuagent PROGRAM", launcher->name);
    }
    log_warning("gpuagent comes before %s, %s:%s", launcher->name,
                wrapped ? "so it traces no rank on another node, and perhaps none at all; put it "
                          "before the program"
                        : "where it is not needed; leave that one out",
                buffer_string(&line));
    buffer_free(&line);
}
