/* The names of the samples of the job's TCP sockets, which the node agent writes and the analysis
 * of links reads. All are running totals, so any two samples of a track give what happened between
 * them, whatever else was dropped. */
#ifndef BASE_MODEL_TCP_SAMPLES_H
#define BASE_MODEL_TCP_SAMPLES_H

/* "TCP at ADDRESS on DEVICE (bytes)": what was sent and received at one of the host's addresses. */
#define TCP_LOCAL_PREFIX "TCP at "
#define TCP_LOCAL_DEVICE " on "
#define TCP_LOCAL_SUFFIX " (bytes)"

/* "TCP to ADDRESS MEASURE". The measures of one address are always sampled together. */
#define TCP_PEER_PREFIX "TCP to "

enum tcp_measure {
    TCP_SENT_BYTES,  /* acknowledged by the peer */
    TCP_BUSY_NS,     /* the time that this took, with waits for delayed acknowledgements */
    TCP_DELIVERY_NS, /* the time that it would take at the kernel's delivery rates */
    TCP_TIMED_BYTES, /* the part of it that was seen to flow out of a backlog */
    TCP_TIMED_NS,    /* the time that this part took */
    TCP_MEASURE_COUNT,
};

static const char *const tcp_measure_names[TCP_MEASURE_COUNT] = {
    "sent (bytes)", "busy (ns)", "delivery (ns)", "timed (bytes)", "timed (ns)"};

#endif
