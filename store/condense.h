/* Makes one batch of all those that a stream has in some files. */
#ifndef STORE_CONDENSE_H
#define STORE_CONDENSE_H

#include "store/batch_files.h"

/* It keeps the latest word on each launch and process, the notes and names, the last pings, and
 * the halves of slices whose other half is elsewhere. All other events are counted in gaps. */
int condense_batches(struct batch_files *files, batch_visitor *write, void *context,
                     struct error *err);

#endif
