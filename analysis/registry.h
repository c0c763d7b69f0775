/* The table of the analyses that make up `collector report`, and the options of all analyses. */
#ifndef ANALYSIS_REGISTRY_H
#define ANALYSIS_REGISTRY_H

#include "analysis/analyse.h"
#include "analysis/bandwidth/bandwidth.h"
#include "analysis/diagnose/diagnose.h"
#include "analysis/hang/hang.h"
#include "analysis/memory/memory.h"
#include "analysis/report/groups.h"
#include "analysis/top/top.h"

/* Command-line options are parsed into this. All zeroes gives the defaults. An analysis without
 * options needs no member. */
struct analysis_options {
    struct diagnose_request diagnose;
    struct bandwidth_request bandwidth;
    struct top_request top;
    struct memory_request memory;
    struct hang_request hang;
};

/* For `options_offset` in struct analysis_entry. */
#define OPTIONS_OF(member) offsetof(struct analysis_options, member)

/* Ends with a zeroed entry. */
extern const struct analysis_entry registry_analyses[];

/* Appends what opens the report's text: the hangs, if any, and the findings. */
void registry_add_verdict(const struct json_value *result, struct buffer *out);

#endif
