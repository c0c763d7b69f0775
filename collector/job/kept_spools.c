#include "collector/job/kept_spools.h"

#include <stdlib.h>

#include "store/batch_reader.h"
#include "store/file_names.h"

static int note_idle(void *is_idle, const Ct__Batch *batch, struct error *err)
{
    (void)err;
    *(bool *)is_idle = batch->origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;
    return 0;
}

/* Whether the spool's last batch says that its agent had finished. That is not so while the spool
 * is being copied, or for a running agent whose TMPDIR is this directory. */
static bool ends_idle(const char *spool)
{
    struct batch_reader files = {0};
    uint32_t *segments = NULL;
    struct error ignored;
    bool is_idle = false;
    size_t count = 0;

    if (segment_list(spool, &segments, &count, &ignored) == 0 && count &&
        batch_reader_add(&files, segment_path(spool, segments[count - 1]).text, &ignored) == 0)
        batch_reader_scan(&files, note_idle, &is_idle, &ignored);
    batch_reader_free(&files);
    free(segments);
    return is_idle;
}

void kept_spools_notice(struct job *job, const char *directory)
{
    MAP_EACH (slot, &job->progress.streams) {
        struct job_stream *stream = slot->pointer;

        if (stream->idle || stream->has_given_up)
            continue;
        struct path part = path_format("%016llx", (unsigned long long)stream->id);
        struct path spool = file_names_kept_spool(job->source.job, part.text);

        stream->has_given_up = ends_idle(path_format("%s/%s", directory, spool.text).text);
    }
}
