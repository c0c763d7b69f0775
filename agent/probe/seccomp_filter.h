/* Evaluates a seccomp filter's BPF program to see whether the probe can run under it. Pure. */
#ifndef AGENT_PROBE_SECCOMP_FILTER_H
#define AGENT_PROBE_SECCOMP_FILTER_H

#include <linux/filter.h>
#include <stdbool.h>

/* True only for a deny list that either allows each of the probe's system calls or makes it fail
 * with an error. An allow list never passes, because it would have to include every call that libc
 * and CUPTI may make on the probe's behalf. */
bool seccomp_filter_is_harmless(const struct sock_fprog *filter);

/* The same test for the socket calls that send a ring to gpuagent. The probe can work without
 * those. */
bool seccomp_filter_spares_sockets(const struct sock_fprog *filter);

#endif
