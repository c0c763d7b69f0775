#include "collector/cli/settings.h"

#define TOP_AT(member) AT(request.top.member)

const struct option_spec top_options[] = {
    {"by", 0, OPTION_CHOICE, TOP_AT(by), TOP_BY_NAMES,
     "what a row is (kernel if there are any, else op)"},
    {"sort", 0, OPTION_CHOICE, TOP_AT(sort), TOP_SORT_NAMES,
     "the order (total, or change with --against)"},
    {"cpu", 0, OPTION_FLAG, TOP_AT(cpu), NULL, "leave out GPU work"},
    {"gpu", 0, OPTION_FLAG, TOP_AT(gpu), NULL,
     "give each row the time of the GPU work it launched"},
    {"match", 0, OPTION_TEXT, TOP_AT(match), "REGEX", "only rows with such a name"},
    {"min-time", 0, OPTION_DURATION, TOP_AT(min_ns), "TIME", "only rows with this total or more"},
    {"depth", 0, OPTION_NUMBER, TOP_AT(depth), "N", "count what lies deeper as what is around it"},
    {"limit", 0, OPTION_NUMBER, TOP_AT(limit), "N", "the most rows (30 in text, else all)"},
    {"against", 0, OPTION_TEXT, TOP_AT(against), "OTHER", "compare with that run"},
    FORMAT_OPTION("|folded"),
    {0},
};

const struct option_spec memory_options[] = {
    {"limit", 0, OPTION_NUMBER, AT(request.memory.limit), "N",
     "the most holders of each device's peak (10)"},
    {0},
};
