#include "merge/write/writer.h"

void writer_add_rank_name(struct buffer *out, const struct trace *trace, size_t rank)
{
    const char *host = trace_host_of(trace, rank);

    buffer_printf(out, "rank %zu (%s)", rank, host ? host : "unknown");
}
