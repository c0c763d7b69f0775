/* A libFuzzer target for the reader that FUZZ_READER names. An input is one file, or several with
 * SEPARATOR between, and goes the whole way to a timeline, which must then be readable itself and
 * answer the report's questions. The files lie in the working directory. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "analysis/analyse.h"
#include "analysis/render_json.h"
#include "analysis/render_text.h"
#include "base/text.h"
#include "merge/read/sniff.h"

#define SEPARATOR "\n--next file--\n"
#define MAX_FILES 3

static bool is_for_reader(const char *path)
{
    const char *wanted = getenv("FUZZ_READER");
    const struct chrome_dialect *dialect;
    struct error ignored;
    enum input_kind kind = sniff(path, &dialect, &ignored);

    if (!wanted)
        return true;
    if (kind == INPUT_CHROME)
        return text_after(dialect->name, wanted);
    return !strcmp(wanted, kind == INPUT_TIMELINE   ? "timeline"
                           : kind == INPUT_DATABASE ? "database"
                                                    : "");
}

static size_t write_files(const char *data, size_t size, char *const *paths)
{
    for (size_t count = 0;;) {
        const char *end =
            count + 1 < MAX_FILES ? memmem(data, size, SEPARATOR, strlen(SEPARATOR)) : NULL;
        size_t part = end ? (size_t)(end - data) : size;
        FILE *file = fopen(paths[count++], "w");

        if (!file || fwrite(data, 1, part, file) != part || fclose(file) != 0)
            abort();
        if (!end)
            return count;
        data = end + strlen(SEPARATOR);
        size -= part + strlen(SEPARATOR);
    }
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
    const struct question *const questions[] = {&pace_question, &traffic_question, &top_question,
                                                &memory_question};
    struct report report = {0};
    struct buffer text = {0};
    struct error err;

    if (!timeline)
        memcpy(request.questions, questions, sizeof(questions));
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *const paths[MAX_FILES] = {"a", "b", "c"}, *const timeline = "out.json";
    size_t count = write_files((const char *)data, size, paths);

    if (!is_for_reader(paths[0]))
        return 0;
    int64_t kernels =
        run(paths, count, timeline, (struct selection){.steps = size % 4 ? NULL : "0:"});

    if (kernels >= 0 && run(&timeline, 1, NULL, (struct selection){0}) != kernels)
        abort();
    return 0;
}
