/* Tells from a seccomp filter's program whether the probe can go on under it. */
#ifndef AGENT_PROBE_SECCOMP_FILTER_H
#define AGENT_PROBE_SECCOMP_FILTER_H

#include <linux/filter.h>
#include <stdbool.h>

/* True only for a list of forbidden calls that has none of the probe's, or merely makes them fail.
 * A list of allowed calls would have to hold all that libc and CUPTI may make for the probe. */
bool seccomp_filter_is_harmless(const struct sock_fprog *filter);

/* Likewise for the calls that send a ring to gpuagent, which the probe can do without. */
bool seccomp_filter_spares_sockets(const struct sock_fprog *filter);

#endif
