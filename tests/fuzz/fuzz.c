#include "tests/fuzz/fuzz.h"

#include <stdio.h>

#include "analysis/analyse.h"
#include "analysis/bandwidth/bandwidth.h"
#include "analysis/diagnose/diagnose.h"
#include "analysis/hang/hang.h"
#include "analysis/memory/memory.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "analysis/top/top.h"

void fuzz_write_file(const char *path, const void *bytes, size_t size_bytes)
{
    FILE *file = fopen(path, "w");

    REQUIRE(file && fwrite(bytes, 1, size_bytes, file) == size_bytes && fclose(file) == 0);
}

/* Returns the number of kernels, or -1. */
static int64_t run(char *const *paths, size_t count, const char *timeline,
                   struct selection selection)
{
    struct analysis_request request = {
        .input = {paths, count, UNKNOWN, selection, .run = 1},
        .memory_bytes = 64 << 10,
        .slow_fraction = ANALYSE_DEFAULT_SLOW_FRACTION,
        .timeline = timeline,
    };
    const struct analysis_choice analyses[] = {{.analysis = &diagnose_analysis},
                                               {.analysis = &bandwidth_analysis},
                                               {.analysis = &top_analysis},
                                               {.analysis = &memory_analysis},
                                               {.analysis = &hang_analysis}};
    struct report report = {0};
    struct buffer text = {0};
    struct error err;

    if (!timeline)
        memcpy(request.analyses, analyses, sizeof(analyses));
    int64_t kernels = analyse(&request, &report, &err) < 0 ? -1 : 0;

    if (kernels == 0) {
        render_text_report(&report, &text);
        render_json_answer(&report, PART_DESCRIPTION | PART_TRAFFIC, &text);
    }
    for (size_t i = 0; kernels >= 0 && i < report.trace.ranks.count; i++)
        kernels += report.ranks[i].kernels;
    buffer_free(&text);
    report_free(&report);
    return kernels;
}

void fuzz_analyse(char *const *paths, size_t count, struct selection selection)
{
    static char *const timeline = "out.json";
    int64_t kernels = run(paths, count, timeline, selection);

    REQUIRE(kernels < 0 || run(&timeline, 1, NULL, (struct selection){0}) == kernels);
}
