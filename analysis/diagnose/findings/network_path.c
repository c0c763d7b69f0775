/* Reports a job whose hosts talk over TCP while their RDMA ports are unused, or over a slow
 * interface while they have a faster one. */
#include "analysis/diagnose/findings/adviser.h"

/* The speed-up that stands for a path whose speed is unknown. The saving is an upper bound. */
#define UNKNOWN_SPEED_UP 1000

const struct unused_path *network_path_of(const struct report *report, int host)
{
    for (size_t i = 0; i < report->unused_paths.count; i++) {
        if (report->unused_paths.items[i].host == host)
            return &report->unused_paths.items[i];
    }
    return NULL;
}

void network_path_describe(const struct report *report, const struct unused_path *path,
                           struct perf_finding *finding)
{
    const char *taken = trace_name(&report->trace, path->taken);

    buffer_add_string(&finding->where, taken);
    buffer_printf(&finding->evidence, "The job's sockets on %s moved %s over %s, although %s",
                  report_host(report, path->host), text_bytes(path->tcp_bytes).text, taken,
                  trace_name(&report->trace, path->better));
    if (path->is_rdma) {
        buffer_add_string(&finding->evidence, " is up and RDMA was all but unused.");
        finding->remedy =
            "Let the library use RDMA: check NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET, and that a "
            "container has /dev/infiniband and the verbs libraries. NCCL_DEBUG=INFO shows NCCL's "
            "choice. Gloo uses TCP, so send large tensors through NCCL or MPI.";
    } else {
        buffer_printf(&finding->evidence, " is up at %s.", text_rate(path->bytes_per_s).text);
        finding->remedy = "If the faster interface reaches the other hosts, name it in "
                          "NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME or the options of MPI.";
    }
}

/* What a host sent to the job's other hosts. */
struct host_traffic {
    double bytes, seconds;
};

static struct host_traffic traffic_from(const struct report *report, int host)
{
    struct host_traffic traffic = {0};

    for (const struct link *link = report->links.items; link < ARRAY_END(report->links); link++) {
        if (link->src == host && link->dst != host && link->bytes_per_s > 0) {
            traffic.bytes += (double)link->bytes;
            traffic.seconds += (double)link->bytes / link->bytes_per_s;
        }
    }
    return traffic;
}

/* Whether it was the job's communication that took the wrong path. Its sockets may instead have
 * fetched data, or set up transfers that then went over NVLink. */
static bool carried_transfers(const struct step_model *model, const struct unused_path *path,
                              struct host_traffic traffic)
{
    double run_s = (double)model->step_ns * (double)model->steps->count / 1e9;

    return path->tcp_bytes >= traffic.bytes / 2 && traffic.seconds > run_s / WORTH_DIVISOR;
}

void find_network_path(struct adviser *adviser)
{
    const struct report *report = adviser->model->report;
    const struct unused_path *path = report->unused_paths.items, *end = path;
    struct host_traffic traffic = {0};

    /* find_slow_link() has reported a slow host that alone took the wrong path. */
    if (!path || (report->unused_paths.count == 1 && adviser->slow_hosts.count))
        return;
    for (end += report->unused_paths.count; path < end; path++) {
        traffic = traffic_from(report, path->host);
        if (carried_transfers(adviser->model, path, traffic))
            break;
    }
    if (path == end)
        return;
    struct what_if fixed = adviser->all_fixed;
    double speed_up = path->bytes_per_s > 0 ? path->bytes_per_s * traffic.seconds / traffic.bytes
                                            : UNKNOWN_SPEED_UP;

    fixed.links[CHANGE_MAX_LINKS - 1] = (struct link_change){-1, -1, DIRECTION_BOTH, speed_up};
    int64_t fixed_ns = replay_predict(adviser->replay, &fixed);
    struct perf_finding *finding =
        finding_add(adviser, adviser->all_fixed_ns - fixed_ns, UNKNOWN, NULL);

    if (finding == &adviser->dropped)
        return;
    buffer_add_string(&finding->title, path->is_rdma
                                           ? "The job communicates over TCP instead of RDMA"
                                           : "The job communicates over a slow network interface");
    network_path_describe(report, path, finding);
    /* The findings about communication that follow get only what this one leaves. */
    adviser->all_fixed = fixed;
    adviser->all_fixed_ns = fixed_ns;
}
