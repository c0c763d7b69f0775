/* Makes each GPU of a process a process of its own, and so later a rank. JAX, for example, drives
 * all GPUs of a host from one process, and they compute and wait independently.
 *
 * A GPU takes along the CUDA calls that launched its work, and gets a copy of the process's steps
 * and ranges. Everything else stays with the first GPU. A process that has a rank in a larger job
 * is left whole, since the other traces refer to it by that number. */
#ifndef MERGE_READ_IMPORT_SPLIT_GPUS_H
#define MERGE_READ_IMPORT_SPLIT_GPUS_H

#include "merge/read/import/import.h"

/* Must see every kernel of the source that is being read. */
void split_gpus_take(struct import *import, const struct event *kernel);

/* Splits the processes of that source, and updates its staged events and import->ops. */
int split_gpus(struct import *import, struct error *err);

#endif
