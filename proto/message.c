#include "proto/message.h"

#include <stdlib.h>

/* Two bytes on the wire can ask for a hundred in memory. A full batch of ours takes far less. */
#define UNPACKED_MAX_BYTES (2 * (size_t)MESSAGE_MAX_BYTES)
#define MALLOC_OVERHEAD_BYTES 32

static void *allocate_within(void *context, size_t size_bytes)
{
    size_t *left_bytes = context;

    if (*left_bytes < MALLOC_OVERHEAD_BYTES || size_bytes > *left_bytes - MALLOC_OVERHEAD_BYTES)
        return NULL;
    *left_bytes -= size_bytes + MALLOC_OVERHEAD_BYTES;
    return malloc(size_bytes);
}

static void release(void *context, void *memory)
{
    (void)context;
    free(memory);
}

bool message_pack(const void *message, struct buffer *out)
{
    out->size = 0;
    if (!buffer_reserve(out, protobuf_c_message_get_packed_size(message)))
        return false;
    out->size = protobuf_c_message_pack(message, (uint8_t *)out->data);
    return true;
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size_bytes)
{
    size_t left_bytes = UNPACKED_MAX_BYTES;

    return protobuf_c_message_unpack(
        type, &(ProtobufCAllocator){allocate_within, release, &left_bytes}, size_bytes, bytes);
}

void message_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}
