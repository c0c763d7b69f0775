/* The floating-point operations of an event: recorded, or derived from PyTorch's shapes. A
 * multiply-add counts as two. */
#ifndef ANALYSIS_TOP_FLOPS_H
#define ANALYSIS_TOP_FLOPS_H

#include "merge/codec/json_value.h"

#define FLOPS_UNKNOWN (-1)

/* A cluster's sum passes 64 bits, and one of doubles would depend on the order of the events. */
__extension__ typedef unsigned __int128 flops_sum;

/* The rule for an operation of this name, counted from 1, or 0 if there is none. */
int flops_rule_for(const char *name);

/* Whether the rule gives only a part, to which the operations inside add theirs. */
bool flops_rule_is_partial(int rule);

/* FLOPS_UNKNOWN if the arguments lack what the rule needs. */
int64_t flops_derive(int rule, const struct json_value *args);

/* 0 if the arguments have none. */
int64_t flops_recorded(const struct json_value *args);

#endif
