/* The field numbers of the XSpace format, from XLA's tsl/profiler/protobuf/xplane.proto, and the
 * conventions that our exports add. */
#ifndef MERGE_CODEC_XPLANE_FIELDS_H
#define MERGE_CODEC_XPLANE_FIELDS_H

#define XPLANE_EXTENSION ".xplane.pb"

#define XPLANE_HOST "/host:CPU"
#define XPLANE_GPU "/device:GPU:"
#define XPLANE_ENVIRONMENT "Task Environment"
#define XPLANE_START_TIME "profile_start_time"

/* The name of our first plane. Its stats are the top-level keys of the rank's timeline. */
#define XPLANE_OURS "clustertrace"

/* Each event of ours has one of these stats, with its category. The stats before that one only
 * repeat arguments under XProf's names. In those after it, a string is stored as a reference, and
 * inline text is JSON. */
#define XPLANE_SLICE_KEY "slice category"
#define XPLANE_MARK_KEY "mark category"

enum {
    XP_SPACE_PLANE = 1,
    XP_SPACE_HOSTNAME = 4,

    XP_PLANE_ID = 1,
    XP_PLANE_NAME = 2,
    XP_PLANE_LINE = 3,
    XP_PLANE_EVENT_METADATA = 4,
    XP_PLANE_STAT_METADATA = 5,
    XP_PLANE_STAT = 6,

    XP_MAP_KEY = 1,
    XP_MAP_VALUE = 2,
    XP_METADATA_ID = 1,
    XP_METADATA_NAME = 2,
    XP_METADATA_DISPLAY_NAME = 4,
    XP_METADATA_STAT = 5,

    XP_LINE_ID = 1,
    XP_LINE_NAME = 2,
    XP_LINE_TIMESTAMP_NS = 3,
    XP_LINE_EVENT = 4,
    XP_LINE_DISPLAY_NAME = 11,

    XP_EVENT_METADATA_ID = 1,
    XP_EVENT_OFFSET_PS = 2,
    XP_EVENT_DURATION_PS = 3,
    XP_EVENT_STAT = 4,
    XP_EVENT_OCCURRENCES = 5,

    XP_STAT_METADATA_ID = 1,
    XP_STAT_REAL = 2,
    XP_STAT_UNSIGNED = 3,
    XP_STAT_INTEGER = 4,
    XP_STAT_TEXT = 5,
    XP_STAT_BYTES = 6,
    XP_STAT_REFERENCE = 7,
};

#endif
