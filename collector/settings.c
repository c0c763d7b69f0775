#include "collector/settings.h"

#include "collector/collect.h"

#define INPUT_AT(member) AT(request.analysis.input.member)

const struct option_spec analysis_options[] = {
    {"slow-below", 0, OPTION_FRACTION, AT(request.analysis.slow_fraction), "FRACTION",
     "a link is slow under this part of the typical rate (0.2)"},
    {"memory", 0, OPTION_SIZE, AT(request.analysis.memory_bytes), "SIZE",
     "for sorting events, which go to disk beyond it (160M)"},
    {0},
};

const struct option_spec input_options[] = {
    {"attempt", 0, OPTION_NUMBER, INPUT_AT(attempt), "N",
     "of a job that was restarted (the latest)"},
    {"capture", 0, OPTION_NUMBER, INPUT_AT(capture), "N", "only this one of a store's captures"},
    {"run", 0, OPTION_NUMBER, INPUT_AT(run), "N", "of a folder that holds several"},
    {"ranks-per-host", 0, OPTION_NUMBER, INPUT_AT(ranks_per_host), "N",
     "for other tools' traces that do not name their hosts"},
    {"hosts", 0, OPTION_TEXT, INPUT_AT(hosts), "A,B,...|FILE",
     "their names, in the order of the ranks"},
    {"no-align", 0, OPTION_FLAG, INPUT_AT(no_align), NULL,
     "leave those traces' clocks as they are"},
    {"from", 0, OPTION_DURATION, INPUT_AT(selection.from_ns), "TIME",
     "only what lasts past this, from the trace's start"},
    {"to", 0, OPTION_DURATION, INPUT_AT(selection.to_ns), "TIME", "only what begins before this"},
    {"steps", 0, OPTION_TEXT, INPUT_AT(selection.steps), "LIST", "only these steps, such as 9-11"},
    {"ranks", 0, OPTION_TEXT, INPUT_AT(selection.ranks), "LIST", "only these ranks, such as 0-3,8"},
    {"categories", 0, OPTION_TEXT, INPUT_AT(selection.categories), "LIST",
     "only these, such as kernel,cpu_op"},
    {"skip-categories", 0, OPTION_TEXT, INPUT_AT(selection.skipped_categories), "LIST",
     "all but these, such as python_function"},
    {0},
};

struct settings settings_default(void)
{
    return (struct settings){
        .request.analysis = {.input.attempt = UNKNOWN,
                             .memory_bytes = ANALYSE_DEFAULT_MEMORY_BYTES,
                             .slow_fraction = ANALYSE_DEFAULT_SLOW_FRACTION},
        .silence_ns = COLLECT_DEFAULT_SILENCE_NS,
    };
}
