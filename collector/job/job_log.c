#include "collector/job/job_log.h"

#include <unistd.h>

#include "base/text.h"
#include "collector/job/acks.h"

void job_log(const struct job *job, const char *lines)
{
    struct buffer named = {0};

    for (size_t size; *lines; lines += size + (lines[size] == '\n')) {
        size = strcspn(lines, "\n");
        if (job->options->is_shared)
            buffer_printf(&named, "[%s] ", job_display_name(job));
        buffer_add(&named, lines, size);
        buffer_add_char(&named, '\n');
    }
    file_write_all(STDERR_FILENO, named.data, named.size);
    buffer_free(&named);
}

void job_log_untrusted(const struct job *job, const char *before, const char *text,
                       const char *after)
{
    struct buffer line = {0};

    buffer_add_string(&line, before);
    text_add_printable(&line, text);
    buffer_add_string(&line, after);
    job_log(job, buffer_string(&line));
    buffer_free(&line);
}

void job_log_and_forward(struct job *job, const char *lines)
{
    job_log(job, lines);
    if (job->options->forwards_to_rank_0)
        acks_add_lines(job, lines);
}
