/* Opens and closes the outputs of one pass: the timeline's file, the folder of per-rank files and
 * the TensorBoard logdir. Each gets a writer, and appears complete or not at all. */
#ifndef MERGE_WRITE_DESTINATIONS_H
#define MERGE_WRITE_DESTINATIONS_H

#include "merge/write/writer.h"

/* A folder that is filled under a temporary name, and then renamed. `temporary` is empty if it is
 * not in use. */
struct pending_folder {
    struct path temporary, final;
};

struct destinations {
    struct gzip_file *output;
    struct pending_folder ranks, run;
};

/* These add the writers to the canvas, and close them. A failure goes to canvas->rc, and the
 * destinations must be closed even then. */
void destinations_open(struct destinations *destinations, struct canvas *canvas);
void destinations_close(struct destinations *destinations, struct canvas *canvas);

/* For the leader of a distributed merge, once its writer is flushed: waits for the other processes'
 * parts, and appends them. */
void destinations_add_parts(struct destinations *destinations, struct canvas *canvas);

#endif
