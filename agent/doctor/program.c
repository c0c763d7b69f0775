#include "agent/doctor/program.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/process/child.h"
#include "base/text.h"

#define ARROW " => "
#define NOT_FOUND "not found"

/* Links are not followed, since a virtual environment's python is one that leads out of it. */
static struct path locate(const char *program)
{
    const char *folders = getenv("PATH");

    if (!program || strchr(program, '/'))
        return path_format("%s", program ? program : "");
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        int size = (int)strcspn(folders, ":");
        struct path path = path_format("%.*s/%s", size ? size : 1, size ? folders : ".", program);

        if (access(path.text, X_OK) == 0)
            return path;
        if (!*(folders += size))
            return (struct path){""};
    }
}

/* Of ldd's lines "NAME => PATH (ADDRESS)", the first whose two parts start as given. */
static bool find_dependency(const struct exam *exam, const char *name_start, const char *path_start,
                            struct path *name, struct path *path)
{
    struct buffer command = {0};
    char line[2 * PATH_MAX];
    bool found = false;

    if (!exam->program)
        return false;
    buffer_add_string(&command, "LC_ALL=C ldd -- ");
    text_add_shell_word(&command, locate(exam->program).text);

    FILE *lines = popen(buffer_string(&command), "re");
    while (lines && !found && fgets(line, sizeof(line), lines)) {
        char *start = line + strspn(line, " \t"), *arrow = strstr(start, ARROW);

        if (!arrow)
            continue;
        const char *target = arrow + strlen(ARROW), *address = strstr(target, " (0x");

        *name = path_format("%.*s", (int)(arrow - start), start);
        *path = path_format("%.*s", address ? (int)(address - target) : 0, target);
        found = !strncmp(start, name_start, strlen(name_start)) &&
                !strncmp(target, path_start, strlen(path_start));
    }
    if (lines)
        pclose(lines);
    buffer_free(&command);
    return found;
}

struct path program_linked_library(const struct exam *exam, const char *stem)
{
    struct path name, path;

    if (find_dependency(exam, path_format("%s.so", stem).text, "", &name, &path))
        return path;
    return (struct path){""};
}

static struct path find_in_wheels(const char *prefix, const char *stem)
{
    struct path pattern =
        path_format("%s/lib/python3*/*-packages/nvidia/*/lib/%s.so.*", prefix, stem);
    struct path path = {""};
    glob_t found = {0};

    if (glob(pattern.text, 0, NULL, &found) == 0)
        path = path_format("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

struct path program_cuda_library(const struct exam *exam, const char *stem)
{
    struct path path = program_linked_library(exam, stem);
    struct path own = path_directory(path_directory(locate(exam->program).text).text);
    const char *prefixes[] = {exam->program ? own.text : NULL, getenv("VIRTUAL_ENV"),
                              getenv("CONDA_PREFIX")};

    for (size_t i = 0; !path.text[0] && i < ARRAY_LEN(prefixes); i++) {
        if (prefixes[i])
            path = find_in_wheels(prefixes[i], stem);
    }
    return path;
}

const char *program_library_path(void *library)
{
    struct link_map *map;

    return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "an unknown file";
}

struct finding check_program(const struct exam *exam)
{
    struct path name, path;
    struct error err;

    if (!exam->program)
        return finding_make(VERDICT_SKIPPED, "name it to have its own libraries checked");
    if (child_check_command(exam->program, &err) < 0)
        return finding_make(VERDICT_FAILED, "%s", err.message);
    if (find_dependency(exam, "", NOT_FOUND, &name, &path))
        return finding_make(VERDICT_FAILED,
                            "%s needs %s, which is not found; add its directory to "
                            "LD_LIBRARY_PATH, and have mpirun forward that with -x",
                            exam->program, name.text);
    return finding_make(VERDICT_OK, "%s", locate(exam->program).text);
}
