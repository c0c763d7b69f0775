/* Packs and unpacks the protobuf messages, and defines the constants that both ends of the wire
 * must agree on. Thread-safe. */
#ifndef PROTO_MESSAGE_H
#define PROTO_MESSAGE_H

#include "base/buffer.h"
#include "proto/batch.pb-c.h"
#include "proto/collector.pb-c.h"

/* The version of the RPCs and of the batch format. Adding a field does not raise it. */
#define WIRE_VERSION 2

#define MESSAGE_MAX_BYTES (64 << 20)

#define SHARDS_MAX 64

#define METHOD_GREET "/ct.Collector/Greet"
#define METHOD_UPLOAD "/ct.Collector/Upload"
#define METHOD_PING "/ct.Collector/Ping"
#define METHOD_START_CAPTURE "/ct.Collector/StartCapture"
#define METHOD_FOLLOW_CAPTURE "/ct.Collector/FollowCapture"
#define METHOD_FLUSH_GPUS "/ct.Collector/FlushGpus"
#define METHOD_FETCH "/ct.Collector/Fetch"
#define METHOD_STATUS "/ct.Collector/Status"
#define METHOD_SHARDS "/ct.Collector/Shards"

/* Serialises a message, replacing the contents of `out`. False when out of memory. */
bool message_pack(const void *message, struct buffer *out);

/* Parses a message, or returns NULL if the bytes are malformed or need too much memory. Free it
 * with message_free(), not protobuf-c's function; its parts cannot be freed separately. */
void *message_unpack(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size_bytes);

void message_free(void *message);

/* A deep copy, to free with message_free(). NULL when out of memory. */
void *message_copy(const void *message);

#endif
