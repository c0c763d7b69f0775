/* Error reporting. A function that fails returns a negative errno for its caller, and fills a
 * struct error with a sentence for the user, which names the object, the cause and, if known, the
 * remedy. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <errno.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

struct error {
    char message[2048];
};

/* Sets the message. Arguments may point into err->message, which is how a caller adds context. */
void error_format(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Sets the message and evaluates to `code`. A macro, so that static analysis sees the value. */
#define error_set(err, code, ...) (error_format(err, __VA_ARGS__), (code))

#define error_no_memory(err) error_set(err, -ENOMEM, "out of memory")

/* Sets the message to "MESSAGE: strerror(errno)". Keeps errno. */
void error_format_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* -errno, or -EIO if errno is 0, so that the result is always negative. */
static inline int error_from_errno(void)
{
    int code = -errno;
    return code < 0 ? code : -EIO;
}

/* Describes the system call that has just failed, and evaluates to -errno. */
#define error_system(err, ...) (error_format_errno(err, __VA_ARGS__), error_from_errno())

#endif
