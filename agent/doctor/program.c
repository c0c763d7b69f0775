#include "agent/doctor/program.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/process/child.h"
#include "base/process/subprocess.h"
#include "base/text.h"

#define ARROW " => "
#define NOT_FOUND "not found"

/* Links are not followed, since a virtual environment's python is a link that leads out of it. */
static struct path locate(const char *program)
{
    struct path path;

    child_find_command(program ? program : "", &path);
    return path;
}

/* Runs ldd, and finds its first line "NAME => PATH (ADDRESS)" with these two prefixes. */
static bool find_dependency(const struct checked_run *plan, const char *name_start,
                            const char *path_start, struct path *name, struct path *path)
{
    struct path program = locate(plan->program);
    struct subprocess ldd = {0};
    bool found = false;

    if (!plan->program)
        return false;
    subprocess_run(&ldd, (const char *[]){"env", "LC_ALL=C", "ldd", "--", program.text, NULL});
    for (char *rest = ldd.output.data, *line; !found && (line = strsep(&rest, "\n"));) {
        char *start = line + strspn(line, " \t"), *arrow = strstr(start, ARROW);

        if (!arrow)
            continue;
        const char *target = arrow + strlen(ARROW), *address = strstr(target, " (0x");

        *name = path_format("%.*s", (int)(arrow - start), start);
        *path = path_format("%.*s", address ? (int)(address - target) : 0, target);
        found = text_after(start, name_start) && text_after(target, path_start);
    }
    subprocess_stop(&ldd);
    return found;
}

struct path program_linked_library(const struct checked_run *plan, const char *stem)
{
    struct path name, path;

    if (find_dependency(plan, path_format("%s.so", stem).text, "", &name, &path))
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

struct path program_cuda_library(const struct checked_run *plan, const char *stem)
{
    struct path path = program_linked_library(plan, stem);
    struct path own = path_directory(path_directory(locate(plan->program).text).text);
    const char *prefixes[] = {plan->program ? own.text : NULL, getenv("VIRTUAL_ENV"),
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

struct check_result check_program(const struct checked_run *plan)
{
    struct path name, path;
    struct error err;

    if (!plan->program)
        return check_result(VERDICT_SKIPPED, "name your program to have its libraries checked");
    if (child_check_command(plan->program, &err) < 0)
        return check_result(VERDICT_FAILED, "%s", err.message);
    if (find_dependency(plan, "", NOT_FOUND, &name, &path))
        return check_result(VERDICT_FAILED,
                            "%s needs %s, which is not found; add its directory to "
                            "LD_LIBRARY_PATH, and have mpirun forward that with -x",
                            plan->program, name.text);
    return check_result(VERDICT_OK, "%s", locate(plan->program).text);
}
