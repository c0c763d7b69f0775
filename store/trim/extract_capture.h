/* Copies the part of a store that one capture needs into a single segment file, which is small
 * enough to download. */
#ifndef STORE_TRIM_EXTRACT_CAPTURE_H
#define STORE_TRIM_EXTRACT_CAPTURE_H

#include "base/error.h"

#include <stdint.h>

/* Writes that file to `path`, atomically. From the time before the capture's window, it keeps only
 * the descriptions of launches and processes, and the last pings. */
int extract_capture_write(const char *store, uint32_t capture, const char *path, struct error *err);

#endif
