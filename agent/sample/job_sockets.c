#include "agent/sample/job_sockets.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/process/descriptor.h"
#include "base/text.h"

static void add_sockets(int pid, struct map *inodes)
{
    DIR *listing = opendir(path_format("/proc/%d/fd", pid).text);

    for (const char *name; (name = directory_next(listing));) {
        char target[32] = "";
        const char *inode;

        if (readlinkat(dirfd(listing), name, target, sizeof(target) - 1) > 0 &&
            (inode = text_after(target, "socket:[")))
            map_insert(inodes, strtoull(inode, NULL, 10));
    }
}

/* Linux lists each child under the thread that started it. */
static void add_children(int pid, struct job_pids *pids)
{
    DIR *listing = opendir(path_format("/proc/%d/task", pid).text);

    for (const char *thread; (thread = directory_next(listing));) {
        char text[4096], *at = text;

        if (file_read_text(path_format("/proc/%d/task/%s/children", pid, thread).text, text,
                           sizeof(text)) < 0)
            continue;
        /* A number without a space after it may have been cut short. */
        for (long child; (child = strtol(at, &at, 10)) > 0 && *at;)
            job_pids_add(pids, (int)child);
    }
}

void job_sockets_find(const struct job_pids *roots, struct map *inodes)
{
    struct job_pids pids = *roots;

    for (size_t i = 0; i < pids.count; i++) {
        add_sockets(pids.items[i], inodes);
        add_children(pids.items[i], &pids);
    }
}
