/* The options for what is written beside a timeline or instead of it: a TensorBoard logdir,
 * per-rank files, or a Perfetto trace for the viewer. */
#ifndef MERGE_WRITE_EXPORTS_H
#define MERGE_WRITE_EXPORTS_H

#include "base/file.h"

/* A protobuf message must stay under 2 GiB, and XProf needs several times a file's size in
 * memory. */
#define EXPORTS_DEFAULT_XPLANE_BYTES (INT64_C(1) << 30)
#define EXPORTS_MAX_XPLANE_BYTES (INT64_C(1800) << 20)

/* All zeroes means no exports. */
struct exports {
    const char *logdir;
    int64_t xplane_bytes; /* past this size, a rank continues in another file; 0 for the default */
    bool split_ranks;
    const char *ranks_folder; /* NULL to derive it from the timeline's name */
    int pftrace_fd;           /* an open, unnamed file to write a Perfetto trace to; or 0 */

    int64_t max_bytes; /* the size limit of the timeline's file, or 0 */
    int64_t threads;   /* 0 for one on each core */
};

static inline bool exports_are_wanted(const struct exports *exports)
{
    return exports->logdir || exports->split_ranks || exports->pftrace_fd;
}

/* Returns the folder for per-rank files. In this and the next two, `timeline` may be NULL. */
struct path exports_ranks_folder(const struct exports *exports, const char *timeline);

/* Checks the options, and that the outputs can be written. It creates nothing. */
int exports_check(const struct exports *exports, const char *timeline, struct error *err);

/* Returns an existing directory on the file system that gets the output, or else the temporary
 * directory. */
struct path exports_directory(const struct exports *exports, const char *timeline);

/* Returns the name of a rank's file in the logdir, by which XProf lists it. Parts count from 1. */
struct path exports_xplane_name(size_t rank, const char *host, int64_t part);

#endif
