/* The names of events, and a table of those that last as long as the process. */
#ifndef AGENT_PROBE_LABELS_H
#define AGENT_PROBE_LABELS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An event's name. A lasting label is put into the ring's name table once, and must outlive the
 * process; any other is copied into each record. */
struct label {
    const char *text;
    bool lasting;
    _Atomic uint64_t cache; /* the recorder's; starts as 0 */
};

#define LABEL_LASTING(string)             \
    {                                     \
        .text = (string), .lasting = true \
    }

/* Bounds the memory that one source's labels take, so that it cannot use up another's. */
struct label_quota {
    const size_t limit_bytes;
    _Atomic size_t used_bytes;
};

/* The one lasting label with this text, which is copied. NULL if it is new and the quota is used
 * up, when out of memory or in a sandbox. Any thread may call it. It takes no lock, and keeps
 * errno. */
struct label *label_intern(const char *text, struct label_quota *quota);

#endif
