/* Ending the job. A rank cannot return an error to peers that wait for it in a collective. */
#ifndef EXAMPLES_TRAIN_FAIL_H
#define EXAMPLES_TRAIN_FAIL_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Prints the message with this rank's number and aborts every rank with status 1. */
void fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* calloc() that never returns NULL. */
void *allocate_or_fail(size_t count, size_t size_bytes);

#ifdef __cplusplus
}
#endif

#endif
