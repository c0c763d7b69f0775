/* The same sources once more, compiled as for a processor without vectors. */
#ifndef TESTS_UNIT_PORTABLE_H
#define TESTS_UNIT_PORTABLE_H

#include "merge/codec/deflate.h"
#include "merge/codec/json_scan.h"

uint32_t portable_deflater_add(struct deflater *deflater, struct hinted_text *piece,
                               struct buffer *out);
const char *portable_json_scan_buffer(struct json_scan *scan, struct buffer *text);

#endif
