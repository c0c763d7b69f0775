#include "proto/message.h"

#include <stdlib.h>

#include "base/array.h"

/* Bounds the memory of one unpacked message: two bytes on the wire can expand to a hundred. Our own
 * largest batch needs far less. */
#define UNPACKED_MAX_BYTES (2 * (size_t)MESSAGE_MAX_BYTES)

/* A message is unpacked into an arena of a few blocks, so that a batch costs one malloc() instead
 * of dozens. Under AddressSanitizer each part gets its own block, so that overruns are detected. */
#ifdef __SANITIZE_ADDRESS__
#define SPARE_BYTES(wire_bytes) 0
#else
#define SPARE_BYTES(wire_bytes) MIN(8 * (wire_bytes), 16384)
#endif

struct message_block {
    struct message_block *next;
    _Alignas(8) char bytes[];
};

/* The first block begins with the message itself, which is how message_free() finds the list. */
struct message_arena {
    struct message_block *first;
    char *free;
    size_t free_bytes, spare_bytes, left_bytes;
};

static bool add_block(struct message_arena *arena, size_t size_bytes)
{
    struct message_block *block =
        size_bytes < arena->left_bytes ? malloc(sizeof(*block) + size_bytes) : NULL;

    if (!block)
        return false;
    block->next = arena->first ? arena->first->next : NULL;
    *(arena->first ? &arena->first->next : &arena->first) = block;
    arena->left_bytes -= size_bytes;
    arena->free = block->bytes;
    arena->free_bytes = size_bytes;
    return true;
}

static void *allocate(void *context, size_t size_bytes)
{
    struct message_arena *arena = context;

    size_bytes = (MIN(size_bytes, UNPACKED_MAX_BYTES) + 7) / 8 * 8;
    if (size_bytes > arena->free_bytes && !add_block(arena, size_bytes + arena->spare_bytes))
        return NULL;
    arena->free_bytes -= size_bytes;
    arena->free += size_bytes;
    return arena->free - size_bytes;
}

static void release(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

static void free_blocks(struct message_block *block)
{
    for (struct message_block *next; block; block = next) {
        next = block->next;
        free(block);
    }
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
    struct message_arena arena = {.spare_bytes = SPARE_BYTES(size_bytes),
                                  .left_bytes = UNPACKED_MAX_BYTES};
    void *message = protobuf_c_message_unpack(
        type, &(ProtobufCAllocator){allocate, release, &arena}, size_bytes, bytes);

    if (!message)
        free_blocks(arena.first);
    return message;
}

void message_free(void *message)
{
    if (message)
        free_blocks(
            (struct message_block *)((char *)message - offsetof(struct message_block, bytes)));
}

void *message_copy(const void *message)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    struct buffer bytes = {0};
    void *copy =
        message_pack(message, &bytes) ? message_unpack(type, bytes.data, bytes.size) : NULL;

    buffer_free(&bytes);
    return copy;
}
