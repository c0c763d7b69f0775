/* Chrome JSON from a tool that we do not know. Detection falls back on it, so it has no detect
 * function. The file is one rank, and its events keep their own categories. */
#include "base/hash.h"
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

/* Uses the file's lowest pid to tell its rank from those of other files. */
static void finish_plain(struct chrome *chrome)
{
    struct import *import = chrome->import;
    struct import_process *process = import_main_process(import);

    import->source->is_opaque = true;
    for (size_t i = import->first_thread; i < import->threads.count; i++) {
        const char *text = trace_name(import->trace, import->threads.items[i].pid);
        const char *rest = text;
        int64_t pid = text_take_number(&rest);

        if (*rest)
            pid = (int64_t)(hash_string(text) >> 32);
        if (pid > 0 && (!process->pid || pid < process->pid))
            process->pid = pid;
    }
}

const struct trace_format chrome_format = {
    .name = "Chrome trace",
    .extension = ".json",
    .dialect = &(const struct chrome_dialect){.on_end = finish_plain},
};
