#include "merge/read/store/orphan_spool.h"

#include <stdlib.h>

#include "base/process/subprocess.h"
#include "store/orphan_rings.h"

static int copy_into(const char *directory, const char *spool, struct error *err)
{
    struct path program = path_beside_program("gpuagent");
    const char *command[] = {program.text, ORPHAN_RINGS_ARGUMENT, directory, spool, NULL};
    struct subprocess copy = {0};
    int rc = subprocess_run(&copy, command);

    if (rc < 0)
        error_format(err, "cannot run %s to read the rings in %s: %s; keep it beside collector",
                     program.text, directory, strerror(-rc));
    else if (!copy.succeeded)
        rc = error_set(err, -EIO, "cannot read the rings in %s: %s", directory,
                       copy.output.size ? buffer_string(&copy.output) : "gpuagent has failed");
    subprocess_stop(&copy);
    return rc;
}

int orphan_rings_add(struct batch_reader *files, const char *path, struct error *err)
{
    struct path spool = path_format("%s/clustertrace-XXXXXX", path_temporary_directory());

    if (!mkdtemp(spool.text))
        return error_system(err, "cannot create a directory in %s", path_temporary_directory());

    int rc = copy_into(orphan_rings_directory(path).text, spool.text, err);

    /* The reader keeps the files open, so their names can go at once. */
    if (rc == 0)
        rc = batch_reader_add(files, spool.text, err);
    file_remove_directory(spool.text);
    return rc;
}
