/* What is written beside a timeline, or in its place, and how. */
#ifndef MERGE_WRITE_EXPORTS_H
#define MERGE_WRITE_EXPORTS_H

#include "base/file.h"

/* A protobuf message cannot reach 2 GiB, and XProf needs several times a file's size in memory. */
#define EXPORTS_DEFAULT_XPLANE_BYTES (INT64_C(1) << 30)
#define EXPORTS_MAX_XPLANE_BYTES (INT64_C(1800) << 20)

/* All zeroes is none. */
struct exports {
    const char *logdir;
    int64_t xplane_bytes; /* a rank goes on in another file past this; 0 for the default */
    bool split_ranks;
    const char *ranks_folder; /* NULL for the one that follows from the timeline's name */
    int pftrace_fd;           /* an open file without a name, or 0 */

    int64_t max_bytes; /* of the timeline's file, or 0 */
    int64_t threads;   /* 0 for one on each core */
};

static inline bool exports_are_wanted(const struct exports *exports)
{
    return exports->logdir || exports->split_ranks || exports->pftrace_fd;
}

/* In these, `timeline` may be NULL. */
struct path exports_ranks_folder(const struct exports *exports, const char *timeline);

/* Fails if they could not be written, and leaves nothing behind. */
int exports_check(const struct exports *exports, const char *timeline, struct error *err);

/* An existing directory on the file system that takes the output, or else a temporary one. */
struct path exports_directory(const struct exports *exports, const char *timeline);

/* For a file of the rank in the logdir: XProf lists it by this name. Parts count from 1. */
struct path exports_xplane_name(size_t rank, const char *host, int64_t part);

#endif
