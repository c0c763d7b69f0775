/* Tells a rank's own Python exceptions from those that only report what another rank did. Pure. */
#ifndef MERGE_EXCEPTION_H
#define MERGE_EXCEPTION_H

enum exception_kind {
    EXCEPTION_OWN,
    EXCEPTION_LOST_PEER, /* another rank closed its connection */
    EXCEPTION_TIMEOUT,   /* another rank did not arrive in time */
};

/* `text` is the exception's type and message. */
enum exception_kind exception_kind_of(const char *text);

#endif
