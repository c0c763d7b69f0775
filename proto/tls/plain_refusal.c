#include "proto/tls/plain_refusal.h"

#include <sys/socket.h>

/* From RFC 9113. A frame's head is its length (3 bytes), type, flags and stream (4 bytes). */
#define PREFACE_BYTES 24
#define HEAD_BYTES 9
#define TYPE_AT 3
#define HEADERS 1
#define SETTINGS 4
#define END_STREAM 0x1
#define END_HEADERS 0x4
#define FIRST_STREAM 1

/* UNIMPLEMENTED, on which clients of every release show the message and do not try again. */
#define STATUS "12"
#define MESSAGE                                                                       \
    "it takes only TLS; upgrade gpuagent and collector on this host, or if they are " \
    "new, leave out --tls off"

/* Longer texts would need more than one byte for their length. */
_Static_assert(sizeof(MESSAGE) < 127, "the message is too long");

static void send_frame(int fd, char type, char flags, char stream, const struct buffer *payload)
{
    const char head[HEAD_BYTES] = {
        0, (char)(payload->size >> 8), (char)payload->size, type, flags, 0, 0, 0, stream,
    };

    send(fd, head, sizeof(head), MSG_NOSIGNAL);
    if (payload->size)
        send(fd, payload->data, payload->size, MSG_NOSIGNAL);
}

void plain_refusal_greet(int fd)
{
    send_frame(fd, SETTINGS, 0, 0, &(struct buffer){0});
}

/* RFC 7541's literal field without indexing. */
static void add_header(struct buffer *out, const char *name, const char *value)
{
    buffer_add_char(out, 0);
    buffer_printf(out, "%c%s%c%s", (char)strlen(name), name, (char)strlen(value), value);
}

static bool has_call(const struct buffer *received)
{
    for (size_t at = PREFACE_BYTES; at + HEAD_BYTES <= received->size;) {
        const uint8_t *head = (const uint8_t *)received->data + at;

        if (head[TYPE_AT] == HEADERS)
            return true;
        at += HEAD_BYTES + ((size_t)head[0] << 16 | (size_t)head[1] << 8 | head[2]);
    }
    return false;
}

bool plain_refusal_answer(int fd, const struct buffer *received)
{
    struct buffer headers = {0};

    if (!has_call(received))
        return false;
    add_header(&headers, ":status", "200");
    add_header(&headers, "content-type", "application/grpc");
    add_header(&headers, "grpc-status", STATUS);
    add_header(&headers, "grpc-message", MESSAGE);
    send_frame(fd, HEADERS, END_STREAM | END_HEADERS, FIRST_STREAM, &headers);
    buffer_free(&headers);
    return true;
}
