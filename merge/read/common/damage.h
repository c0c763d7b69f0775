/* Counts what is wrong with a file that can still be read in part, and turns that into one warning
 * for each cause. */
#ifndef MERGE_READ_COMMON_DAMAGE_H
#define MERGE_READ_COMMON_DAMAGE_H

#include "merge/trace.h"

/* X(identifier, what was wrong, what was done about it) */
#define DAMAGE_TABLE(X)                                                                        \
    X(CUT_SHORT, "it is cut short (truncated)", "; the events before that were kept")          \
    X(COMPRESSION, "its compressed data is damaged", "; the events before that were kept")     \
    X(UNREADABLE, "the system could not read all of it", "; the events before that were kept") \
    X(DATABASE, "the database is damaged or cut short (truncated)",                            \
      "; the rows that could be read were kept")                                               \
    X(SYNTAX, "the text is not valid JSON", "; it was skipped up to the next event")           \
    X(PROTOBUF, "the protobuf is malformed",                                                   \
      "; the rest of that event, line or plane was skipped")                                   \
    X(QUOTES, "a string holds unescaped quotes", "; it was repaired")                          \
    X(ENCODING,                                                                                \
      "a string has a bad encoding, with control characters or bytes that are not UTF-8",      \
      "; the bad bytes were replaced")                                                         \
    X(BARE_WORD, "a value is missing, or is a word without quotes",                            \
      "; it was kept as null or text")                                                         \
    X(NO_TIME, "an event has no valid timestamp", ", and was left out")                        \
    X(FAR_TIME, "an event's timestamp is missing (0) or far from all others",                  \
      ", so it was left out")                                                                  \
    X(DURATION, "an event's duration is missing, negative or absurd",                          \
      "; it was given zero length")                                                            \
    X(UNCLOSED, "a range was never closed", "; it lasts until the last time seen")             \
    X(UNOPENED, "a range ends that was never opened", "; its end was kept as a mark")          \
    X(METADATA, "a key beside the events holds more than 16 MiB", ", and was left out")        \
    X(STRANGE, "an event has no rank of this timeline", ", and was left out")

enum damage_cause {
#define X(id, problem, outcome) DAMAGE_##id,
    DAMAGE_TABLE(X)
#undef X
    DAMAGE_COUNT
};

/* All zeroes means no damage. */
struct damage {
    struct {
        int64_t count;
        int64_t offset; /* of the first occurrence, in the uncompressed text */
        uint32_t table; /* in a database, the name of its table; `offset` is then a row */
    } causes[DAMAGE_COUNT];
    uint32_t table; /* the name of the table that is being read, or 0 */
};

static inline void damage_add(struct damage *damage, enum damage_cause cause, int64_t offset,
                              int64_t count)
{
    if (!damage->causes[cause].count) {
        damage->causes[cause].offset = offset;
        damage->causes[cause].table = damage->table;
    }
    damage->causes[cause].count += count;
}

struct damaged_file {
    const char *path;
    const struct damage *damage;
};

/* Adds one note to the trace for each cause, naming the first few files that have it. */
void damage_note(struct trace *trace, const struct damaged_file *files, size_t count);

/* For a file that gave no events: returns the first cause that can explain that, or NULL. */
const char *damage_explain(const struct damage *damage);

#endif
