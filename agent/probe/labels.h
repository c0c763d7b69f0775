/* Labels: the names of events, and a process-wide table that interns them. */
#ifndef AGENT_PROBE_LABELS_H
#define AGENT_PROBE_LABELS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An event's name. A lasting label is written to the ring's name table once, and records refer to
 * it by offset, so it must stay valid until the process ends. The text of any other label is copied
 * into each record. */
struct label {
    const char *text;
    bool lasting;
    _Atomic uint64_t cache; /* the recorder keeps the offset here; starts as 0 */
};

#define LABEL_LASTING(string)             \
    {                                     \
        .text = (string), .lasting = true \
    }

/* Limits the memory that one source's labels take, so that it cannot crowd out another source's. */
struct label_quota {
    const size_t limit_bytes;
    _Atomic size_t used_bytes;
};

/* Returns the lasting label with this text, and creates it from a copy if it is new. NULL if it is
 * new and the quota is used up, memory has run out, or the process is in a sandbox. Thread-safe and
 * lock-free; keeps errno. */
struct label *label_intern(const char *text, struct label_quota *quota);

#endif
