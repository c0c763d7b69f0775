/* Counts the restarts of torchrun's workers, so that all nodes agree on the attempt's number. */
#ifndef BASE_MODEL_TORCHRUN_ATTEMPT_H
#define BASE_MODEL_TORCHRUN_ATTEMPT_H

/* How often this node's workers have been started before. Returns `restarts`, torchrun's own count,
 * if that cannot be determined. It keeps two small files in torchrun's log folder. */
int torchrun_attempt_count(int restarts);

#endif
