#include "analysis/registry.h"

#include "analysis/bandwidth/network_devices.h"
#include "analysis/bandwidth/settings.h"
#include "analysis/diagnose/text.h"
#include "analysis/utilization/waterfall.h"

static void add_stragglers_and_steps(const struct json_value *result, struct buffer *out)
{
    stragglers_add_text(result, out);
    steps_add_text(result, out);
    waterfall_add_text(result, out);
}

static void add_devices_and_settings(const struct json_value *result, struct buffer *out)
{
    network_devices_add_text(result, out);
    settings_add_text(result, out);
}

/* To add an analysis to the report, add a row. The JSON members and the sections of the text come
 * in this order. */
const struct analysis_entry registry_analyses[] = {
    {&hang_analysis, OPTIONS_OF(hang), NULL},
    {&network_devices_analysis, 0, NULL},
    {&diagnose_analysis, OPTIONS_OF(diagnose), add_stragglers_and_steps},
    {&bandwidth_analysis, OPTIONS_OF(bandwidth), NULL},
    {&settings_analysis, 0, add_devices_and_settings},
    {&top_analysis, OPTIONS_OF(top), top_add_brief_text},
    {&memory_analysis, OPTIONS_OF(memory), memory_add_text},
    {&groups_analysis, 0, NULL},
    {0},
};

void registry_add_verdict(const struct json_value *result, struct buffer *out)
{
    hang_add_brief_text(result, out);
    advise_add_text(result, out);
    buffer_add_char(out, '\n');
}
