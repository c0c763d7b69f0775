/* The functions through which the hooks of --pytorch record torch.distributed, on backends that the
 * probe cannot see for itself. The hooks number the operations. Any thread may call them. */
#ifndef AGENT_PROBE_PYTHON_COMMUNICATION_H
#define AGENT_PROBE_PYTHON_COMMUNICATION_H

#include "agent/probe/recorder.h"

struct process_group;

/* Returns a group that lasts as long as the process, or NULL when out of memory. `members` are
 * ranks of the job. The functions below accept NULL, and then record nothing. */
PROBE_EXPORT struct process_group *clustertrace_probe_add_group(uint64_t id, const int *members,
                                                                int size);

/* Names the group in its later operations; see group_name_intern(). */
PROBE_EXPORT void clustertrace_probe_name_group(struct process_group *group,
                                                const char *description);

/* Begins a collective, a message or a wait for one of them. `op` is a name from OP_TABLE, and ranks
 * are those of the job. A negative number is left out of the event. An operation that `is_async`
 * does not hold up its thread, except during a wait. */
PROBE_EXPORT uint64_t clustertrace_probe_begin_operation(struct process_group *group,
                                                         const char *name, const char *op,
                                                         int64_t seq, int64_t bytes, int root,
                                                         int src, int dst, int tag, int is_async);

/* The time on the clock that events use. */
PROBE_EXPORT int64_t clustertrace_probe_now_ns(void);

/* Ends an operation at a time from that clock. `slack_ns` is as FIELD_SLACK_NS. A receive may learn
 * its `src` and `seq` only now; otherwise they are negative. */
PROBE_EXPORT void clustertrace_probe_end_operation(uint64_t range, int64_t end_ns, int has_failed,
                                                   int64_t slack_ns, int src, int64_t seq);

#endif
