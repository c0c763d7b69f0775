/* The part of a store that one capture needs, as one segment that is small enough to send. */
#ifndef STORE_EXCERPT_H
#define STORE_EXCERPT_H

#include "base/error.h"

#include <stdint.h>

/* Of the time before the window it keeps only who is who, and the last pings. */
int excerpt_write(const char *store, uint32_t capture, const char *path, struct error *err);

#endif
