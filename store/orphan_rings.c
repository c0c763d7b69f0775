#include "store/orphan_rings.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

static struct path directory_of(const char *path)
{
    return text_ends_with(path, ".ring") ? path_directory(path) : path_format("%s", path);
}

bool orphan_rings_detect(const char *path)
{
    char head[sizeof(ORPHAN_RINGS_MAGIC)];

    return file_read_text(path_format("%s/" ORPHAN_RINGS_JOURNAL, directory_of(path).text).text,
                          head, sizeof(head)) == 0 &&
           !strcmp(head, ORPHAN_RINGS_MAGIC);
}

static int copy_into(const char *directory, const char *spool, struct error *err)
{
    struct path program = path_beside_program("gpuagent"), said = path_format("%s/said", spool);
    char *command[] = {program.text, ORPHAN_RINGS_ARGUMENT, (char *)directory, (char *)spool, NULL};
    posix_spawn_file_actions_t actions;
    char cause[sizeof(err->message)] = "";
    int status = -1;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, said.text, O_WRONLY | O_CREAT, 0600);
    int rc = posix_spawn(&pid, program.text, &actions, NULL, command, environ);

    posix_spawn_file_actions_destroy(&actions);
    if (rc != 0)
        return error_set(err, -rc,
                         "cannot run %s to read the rings in %s: %s; keep it beside collector",
                         program.text, directory, strerror(rc));
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    file_read_text(said.text, cause, sizeof(cause));
    return status ? error_set(err, -EIO, "cannot read the rings in %s: %s", directory,
                              *cause ? cause : "gpuagent has failed")
                  : 0;
}

int orphan_rings_add(struct batch_reader *files, const char *path, struct error *err)
{
    struct path spool = path_format("%s/clustertrace-XXXXXX", path_temporary_directory());

    if (!mkdtemp(spool.text))
        return error_system(err, "cannot create a directory in %s", path_temporary_directory());
    int rc = copy_into(directory_of(path).text, spool.text, err);

    /* The files stay open. */
    if (rc == 0)
        rc = batch_reader_add(files, spool.text, err);
    file_remove_directory(spool.text);
    return rc;
}
