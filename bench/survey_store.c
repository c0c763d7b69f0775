/* survey_store STORE: times the first pass over a store, and the alignment of its clocks. */
#include <stdio.h>

#include "base/log.h"
#include "merge/read/store/metadata.h"
#include "store/batch_reader.h"

int main(int argc, char **argv)
{
    struct trace trace = {0};
    struct metadata survey = {.trace = &trace};
    struct batch_reader files = {0};
    int64_t start_ns = clock_now_ns();
    struct error err = {"name one store"};

    if (argc != 2 || batch_reader_add(&files, argv[1], &err) < 0 ||
        batch_reader_scan(&files, metadata_take, &survey, &err) < 0 ||
        metadata_identify(&survey, UNKNOWN, &err) < 0)
        return log_failure(&err);
    int64_t surveyed_ns = clock_now_ns();

    if (metadata_align(&survey, &err) < 0)
        return log_failure(&err);
    printf("{\"survey_ns\": %lld, \"alignment_ns\": %lld}\n", (long long)(surveyed_ns - start_ns),
           (long long)(clock_now_ns() - surveyed_ns));
    metadata_free(&survey);
    batch_reader_free(&files);
    trace_free(&trace);
    return 0;
}
