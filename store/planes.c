#include "store/planes.h"

#include <stdlib.h>
#include <zstd.h>

void *planes_decompress(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData data,
                        size_t max_bytes)
{
    unsigned long long size = ZSTD_getFrameContentSize(data.data, data.len);
    void *bytes = size <= max_bytes ? malloc(size + 1) : NULL;
    void *message = NULL;

    if (bytes && ZSTD_decompress(bytes, size, data.data, data.len) == size)
        message = message_unpack(type, bytes, size);
    free(bytes);
    return message;
}

static bool read_further(ProtobufCBinaryData plane, size_t *at, uint64_t *bits)
{
    for (int shift = 14; shift < 64 && *at < plane.len; shift += 7) {
        uint8_t byte = plane.data[(*at)++];

        *bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool planes_read(const ProtobufCBinaryData *planes, size_t plane_count, size_t rows,
                 uint64_t *values)
{
    size_t second = 0, further = 0;

    if (plane_count != PLANE_COUNT || planes[0].len != rows)
        return false;
    for (size_t i = 0; i < rows; i++) {
        uint64_t bits = planes[0].data[i];

        if (bits > 0x7f) {
            if (second == planes[1].len)
                return false;
            uint64_t byte = planes[1].data[second++];

            bits = (bits & 0x7f) | (byte & 0x7f) << 7;
            if (byte > 0x7f && !read_further(planes[2], &further, &bits))
                return false;
        }
        values[i] = bits;
    }
    return second == planes[1].len && further == planes[2].len;
}
