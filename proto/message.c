#include "proto/message.h"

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
    return protobuf_c_message_unpack(type, NULL, size_bytes, bytes);
}

void message_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}
