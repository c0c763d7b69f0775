/* Numbers the starts of torchrun's workers alike on all nodes. */
#ifndef BASE_JOB_ROUNDS_H
#define BASE_JOB_ROUNDS_H

/* How often this node's workers were started before ours; `restarts` if that cannot be told. It
 * keeps two small files in torchrun's log folder. */
int job_rounds_count(int restarts);

#endif
