/* Reports a job whose hosts talk over TCP while their RDMA ports are unused, or over a slow
 * interface while they have a faster one. */
#include "analysis/diagnose/findings/adviser.h"
#include "analysis/links/link_list.h"

/* The speed-up that stands for a path whose speed is unknown. The saving is an upper bound. */
#define UNKNOWN_SPEED_UP 1000

const struct unused_path *network_path_behind(const struct report *report,
                                              const struct slow_place *slow)
{
    /* If most hosts take the wrong path, that is not what sets this one apart. */
    if (slow->peer >= 0 || 2 * report->unused_paths.count > report->trace.hosts.count)
        return NULL;
    for (size_t i = 0; i < report->unused_paths.count; i++) {
        if (report->unused_paths.items[i].host == slow->host)
            return &report->unused_paths.items[i];
    }
    return NULL;
}

static void describe(const struct report *report, const struct unused_path *path,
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
    const struct link_list *links = &report->links;
    size_t at = array_count_up_to(links->items, links->count, sizeof(struct link),
                                  &(struct link){.src = host, .dst = -1}, link_compare_ends);
    struct host_traffic traffic = {0};

    for (; at < links->count && links->items[at].src == host; at++) {
        const struct link *link = &links->items[at];

        if (link->dst != host && link->bytes_per_s > 0) {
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

/* Adds a finding for each host that is slow through its path. Returns whether there is any. */
static bool add_slow_hosts(struct adviser *adviser)
{
    const struct report *report = adviser->model->report;
    bool any = false;

    for (size_t i = 0; i < MIN(adviser->slow_hosts.count, CHANGE_MAX_LINKS); i++) {
        const struct unused_path *path = network_path_behind(report, &adviser->slow_hosts.items[i]);

        if (!path)
            continue;
        struct perf_finding *finding = slow_link_add(adviser, i);
        const char *host = report_host(report, path->host);

        buffer_add_string(&finding->host, host);
        buffer_printf(&finding->title, "The traffic of %s takes a slow network", host);
        buffer_add_char(&finding->evidence, ' ');
        describe(report, path, finding);
        any = true;
    }
    return any;
}

/* Adds a finding if it is worth moving all transfers to the better path. */
static void add_whole_job(struct adviser *adviser, const struct unused_path *path,
                          struct host_traffic traffic)
{
    struct what_if fixed = adviser->all_fixed;

    fixed.network_speed = path->bytes_per_s > 0
                              ? path->bytes_per_s * traffic.seconds / traffic.bytes
                              : UNKNOWN_SPEED_UP;
    int64_t saving_ns = adviser->all_fixed_ns - replay_predict(adviser->replay, &fixed);

    if (saving_ns <= adviser->model->step_ns / WORTH_DIVISOR)
        return;
    struct perf_finding *finding = finding_add(adviser, saving_ns, UNKNOWN, NULL);

    buffer_add_string(&finding->title, path->is_rdma
                                           ? "The job communicates over TCP instead of RDMA"
                                           : "The job communicates over a slow network interface");
    describe(adviser->model->report, path, finding);
    /* The findings about communication that follow get only what this one leaves. */
    adviser->all_fixed = fixed;
    adviser->all_fixed_ns -= saving_ns;
}

void find_network_path(struct adviser *adviser)
{
    const struct report *report = adviser->model->report;

    if (add_slow_hosts(adviser))
        return;
    for (size_t i = 0; i < report->unused_paths.count; i++) {
        const struct unused_path *path = &report->unused_paths.items[i];
        struct host_traffic traffic = traffic_from(report, path->host);

        if (carried_transfers(adviser->model, path, traffic)) {
            add_whole_job(adviser, path, traffic);
            return;
        }
    }
}
