/* The files and folders of one pass, each with its writer. They appear whole or not at all. */
#ifndef MERGE_WRITE_DESTINATIONS_H
#define MERGE_WRITE_DESTINATIONS_H

#include "merge/write/writer.h"

/* A folder that is filled under a temporary name, which is empty if there is none. */
struct folder_draft {
    struct path temporary, final;
};

struct destinations {
    struct writer *writers[3];
    size_t count;
    struct gzip_file *output;
    struct folder_draft ranks, run;
};

/* Calls a function of each writer that has it. */
#define DRAW(destinations, canvas, function, ...)           \
    for (size_t w = 0; w < (destinations)->count; w++) {    \
        struct writer *writer = (destinations)->writers[w]; \
        if (writer->function && (canvas)->rc == 0)          \
            writer->function(writer, __VA_ARGS__);          \
    }

/* Failures go to the canvas. Close them even then. */
void destinations_open(struct destinations *destinations, struct canvas *canvas);
void destinations_close(struct destinations *destinations, struct canvas *canvas);

/* For a team's leader, once its writer is flushed: waits for the others' ranks, and appends them.
 */
void destinations_add_parts(struct destinations *destinations, struct canvas *canvas);

#endif
