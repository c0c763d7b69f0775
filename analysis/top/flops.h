/* Counts the floating-point operations of an event, from a recorded figure or from the tensor
 * shapes of a PyTorch operation. A multiply-add counts as two. Pure; thread-safe. */
#ifndef ANALYSIS_TOP_FLOPS_H
#define ANALYSIS_TOP_FLOPS_H

#include "merge/codec/json_value.h"

#define FLOPS_UNKNOWN (-1)

/* A cluster's total overflows 64 bits, and a sum of doubles would depend on the order of the
 * events. */
__extension__ typedef unsigned __int128 flops_sum;

/* Returns the rule for an operation such as "aten::mm", counted from 1, or 0 if there is none. */
int flops_rule_for(const char *name);

/* Whether the rule gives only part of the FLOPs, to which those of the nested operations are
 * added. */
bool flops_rule_is_partial(int rule);

/* Applies a rule, which must not be 0. Returns FLOPS_UNKNOWN if the arguments lack a shape or
 * setting that it needs. */
int64_t flops_derive(int rule, const struct json_value *args);

/* Returns how many elements the operation has to read and write at least, as far as is known. */
int64_t flops_elements(int rule, const struct json_value *args);

/* Returns a key that a convolution shares with its backward pass, or 0 for other operations. A
 * backward pass also sets *forward_flops, which it can tell without the stride. */
uint64_t flops_convolution_key(int rule, const struct json_value *args, int64_t *forward_flops);

/* The ending of the keys that flops_recorded() reads, for a quick search of the raw text. */
#define FLOPS_RECORDED "flops\""

/* Returns the figure that the profiler recorded, or 0. */
int64_t flops_recorded(const struct json_value *args);

#endif
