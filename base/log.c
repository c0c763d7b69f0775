#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

static void write_line(const char *prefix, const char *format, va_list args)
{
    char message[4096];
    struct buffer line = {0};

    vsnprintf(message, sizeof(message), format, args);
    buffer_add_string(&line, prefix);
    text_add_printable(&line, message);
    buffer_add_char(&line, '\n');
    file_write_all(STDERR_FILENO, line.data, line.size);
    buffer_free(&line);
}

#define DEFINE_LOGGER(function, prefix)    \
    void function(const char *format, ...) \
    {                                      \
        va_list args;                      \
        va_start(args, format);            \
        write_line(prefix, format, args);  \
        va_end(args);                      \
    }

DEFINE_LOGGER(log_progress, "clustertrace: ")
DEFINE_LOGGER(log_warning, "warning: ")
DEFINE_LOGGER(log_error, "error: ")

int log_failure(const struct error *err)
{
    log_error("%s", err->message);
    return EXIT_FAILED;
}
