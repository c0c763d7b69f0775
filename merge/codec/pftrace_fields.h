/* The field numbers of Perfetto's trace format, from its protos/perfetto/trace/, and the
 * conventions that our timelines add. */
#ifndef MERGE_CODEC_PFTRACE_FIELDS_H
#define MERGE_CODEC_PFTRACE_FIELDS_H

/* The first packet has these two as Chrome metadata, in this order. */
#define PFTRACE_HEADER_KEY "clustertrace"
#define PFTRACE_BASE_KEY "baseTimeNanoseconds"

/* A counter's track is named by the counter, this separator, and the series. */
#define PFTRACE_SERIES_SEPARATOR " "

enum {
    PF_TRACE_PACKET = 1,

    PF_PACKET_CHROME_EVENTS = 5,
    PF_PACKET_CLOCK_SNAPSHOT = 6,
    PF_PACKET_TIMESTAMP = 8,
    PF_PACKET_SEQUENCE = 10,
    PF_PACKET_EVENT = 11,
    PF_PACKET_INTERNED = 12,
    PF_PACKET_FLAGS = 13,
    PF_PACKET_COMPRESSED = 50,
    PF_PACKET_TRACK = 60,

    PF_FLAG_STATE_CLEARED = 1,

    PF_BUNDLE_METADATA = 2,
    PF_METADATA_NAME = 1,
    PF_METADATA_TEXT = 2,
    PF_METADATA_INTEGER = 4,

    PF_SNAPSHOT_CLOCK = 1,
    PF_CLOCK_ID = 1,
    PF_CLOCK_TIMESTAMP = 2,
    PF_REALTIME = 1,
    PF_BOOTTIME = 6,

    PF_INTERNED_CATEGORY = 1,
    PF_INTERNED_NAME = 2,
    PF_INTERNED_KEY = 3,
    PF_INTERNED_VALUE = 29,
    PF_ENTRY_ID = 1,
    PF_ENTRY_TEXT = 2,

    PF_TRACK_UUID = 1,
    PF_TRACK_NAME = 2,
    PF_TRACK_PROCESS = 3,
    PF_TRACK_THREAD = 4,
    PF_TRACK_PARENT = 5,
    PF_TRACK_COUNTER = 8,
    PF_PROCESS_PID = 1,
    PF_PROCESS_NAME = 6,
    PF_THREAD_PID = 1,
    PF_THREAD_TID = 2,
    PF_THREAD_NAME = 5,
    PF_COUNTER_CATEGORY = 2,
    PF_COUNTER_UNIT_NAME = 6,

    PF_EVENT_CATEGORY_ID = 3,
    PF_EVENT_ANNOTATION = 4,
    PF_EVENT_LEGACY = 6,
    PF_EVENT_TYPE = 9,
    PF_EVENT_NAME_ID = 10,
    PF_EVENT_TRACK = 11,
    PF_EVENT_COUNTER_REAL = 44,
    PF_EVENT_FLOW = 47,

    PF_TYPE_BEGIN = 1,
    PF_TYPE_END = 2,
    PF_TYPE_INSTANT = 3,
    PF_TYPE_COUNTER = 4,

    PF_LEGACY_PHASE = 2,
    PF_LEGACY_ID = 6,
    PF_LEGACY_TO_ENCLOSING = 12,

    PF_ANNOTATION_KEY_ID = 1,
    PF_ANNOTATION_FLAG = 2,
    PF_ANNOTATION_INTEGER = 4,
    PF_ANNOTATION_REAL = 5,
    /* We give odd ids to texts that are JSON, and even ones to strings. */
    PF_ANNOTATION_TEXT_ID = 17,
};

#endif
