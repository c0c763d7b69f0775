/* Numbers the starts of torchrun's workers alike on all nodes. */
#ifndef BASE_MODEL_TORCHRUN_ATTEMPT_H
#define BASE_MODEL_TORCHRUN_ATTEMPT_H

/* How often this node's workers were started before ours; `restarts` if that cannot be told. It
 * keeps two small files in torchrun's log folder. */
int torchrun_attempt_count(int restarts);

#endif
