#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "analysis/registry.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "merge/codec/json_scan.h"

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
        .analyses = timeline ? NULL : registry_analyses,
    };
    struct report report = {0};
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    struct buffer json = {0}, text = {0};
    struct error err;

    int64_t kernels = analyse(&request, &report, &err) < 0 ? -1 : 0;

    if (kernels == 0) {
        const unsigned parts = PART_DESCRIPTION | PART_TRAFFIC | PART_FOR_TEXT;

        render_json_result(&report, parts, &json);
        if (json_scan_buffer(&scan, &json))
            render_text(&report, scan.values.items, parts, &text, &err);
    }
    for (size_t i = 0; kernels >= 0 && i < report.trace.ranks.count; i++)
        kernels += report.ranks[i].kernels;
    free(scan.values.items);
    buffer_free(&json);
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
