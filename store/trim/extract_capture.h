/* The part of a store that one capture needs, as one segment that is small enough to send. */
#ifndef STORE_TRIM_EXTRACT_CAPTURE_H
#define STORE_TRIM_EXTRACT_CAPTURE_H

#include "base/error.h"

#include <stdint.h>

/* Of the time before the window it keeps only who is who, and the last pings. */
int extract_capture_write(const char *store, uint32_t capture, const char *path, struct error *err);

#endif
