/* The child process of live_bandwidth.h. It analyses an in-memory copy of the store's end, and
 * writes a Traffic message to its standard output. */
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "analysis/analyse.h"
#include "base/log.h"
#include "collector/job/live_bandwidth.h"

#define MAX_COPIED_BYTES (INT64_C(32) << 20)

static int copy_range(int to, int from, off_t start, int64_t end, struct error *err)
{
    for (ssize_t sent = 1; start < end && sent;) {
        if ((sent = sendfile(to, from, &start, (size_t)(end - start))) < 0)
            return error_system(err, "cannot copy a segment");
    }
    return 0;
}

/* Appends one file to the copy, which is a single segment: the first file's header, and then the
 * frames of every file. */
static int copy_segment(int to, const char *path, int64_t offset, struct error *err)
{
    struct segment_reader reader;
    int64_t copied_bytes = lseek(to, 0, SEEK_CUR);
    int rc = segment_reader_open(&reader, path, err);

    offset = MAX(offset, reader.offset);
    if (rc == 0 && !copied_bytes)
        rc = copy_range(to, reader.fd, 0, reader.offset, err);
    if (rc == 0)
        rc = copy_range(to, reader.fd, offset,
                        MIN(reader.size_bytes, offset + MAX_COPIED_BYTES - copied_bytes), err);
    segment_reader_close(&reader);
    return rc;
}

static int copy_end(int to, const char *store, struct segment_place from, struct error *err)
{
    uint32_t *files = NULL;
    size_t count = 0;
    int rc = segment_list(store, &files, &count, err);

    for (size_t i = 0; i < count && rc == 0; i++) {
        if (files[i] >= from.file)
            rc = copy_segment(to, segment_path(store, files[i]).text,
                              files[i] == from.file ? from.offset : 0, err);
    }
    free(files);
    return rc;
}

static bool has_rate(const struct link *link)
{
    return link->src != link->dst && isfinite(link->bytes_per_s) && link->bytes_per_s > 0;
}

struct host_flow {
    double bytes, timed_bytes, seconds;
};

static void add_flow(struct host_flow *flow, const struct link *link)
{
    flow->bytes += link->src != link->dst ? (double)link->bytes : 0;
    if (has_rate(link)) {
        flow->timed_bytes += (double)link->bytes;
        flow->seconds += (double)link->bytes / link->bytes_per_s;
    }
}

static double bandwidth_of(const struct host_flow *flow)
{
    return flow->seconds > 0 ? flow->timed_bytes / flow->seconds : 0;
}

struct host_traffic_sums {
    struct host_flow sent, received;
    Ct__HostTraffic row;
};

static void sum_hosts(const struct report *report, struct host_traffic_sums *sums,
                      Ct__Traffic *traffic)
{
    double seconds = (double)MAX(report->trace.duration_ns, 1) / NS_PER_S;

    for (size_t i = 0; i < report->links.count; i++) {
        add_flow(&sums[report->links.items[i].src].sent, &report->links.items[i]);
        add_flow(&sums[report->links.items[i].dst].received, &report->links.items[i]);
    }
    for (size_t i = 0; i < report->trace.hosts.count; i++) {
        Ct__HostTraffic *row = &sums[i].row;

        ct__host_traffic__init(row);
        row->host = (char *)report_host(report, (int)i);
        row->sent_bytes_per_s = sums[i].sent.bytes / seconds;
        row->received_bytes_per_s = sums[i].received.bytes / seconds;
        row->send_bandwidth = bandwidth_of(&sums[i].sent);
        row->receive_bandwidth = bandwidth_of(&sums[i].received);
        traffic->hosts[traffic->n_hosts++] = row;
    }
}

/* Slowest first. A rate that is only a lower bound may be low because the link had little to carry,
 * so such links follow the measured ones. */
static int compare_links(const void *left, const void *right)
{
    const struct link *a = left, *b = right;

    if (has_rate(a) != has_rate(b))
        return has_rate(b) - has_rate(a);
    return a->basis != b->basis ? COMPARE(b->basis, a->basis)
                                : COMPARE(a->bytes_per_s, b->bytes_per_s);
}

static void choose_slowest(struct report *report, Ct__LinkTraffic *rows, Ct__Traffic *traffic)
{
    ARRAY_SORT(report->links, compare_links);
    for (size_t i = 0; i < MIN(report->links.count, LIVE_BANDWIDTH_MAX_LINKS); i++) {
        const struct link *link = &report->links.items[i];

        if (!has_rate(link))
            break;
        ct__link_traffic__init(&rows[i]);
        rows[i].src = (char *)report_host(report, link->src);
        rows[i].dst = (char *)report_host(report, link->dst);
        rows[i].bytes_per_s = link->bytes_per_s;
        rows[i].is_measured = link->basis == BASIS_MEASURED;
        rows[i].is_slow = link->slow;
        traffic->slowest[traffic->n_slowest++] = &rows[i];
    }
}

static int print_traffic(struct report *report, struct error *err)
{
    struct host_traffic_sums *sums = calloc(report->trace.hosts.count + 1, sizeof(*sums));
    Ct__LinkTraffic links[LIVE_BANDWIDTH_MAX_LINKS], *slowest[LIVE_BANDWIDTH_MAX_LINKS];
    Ct__Traffic traffic = CT__TRAFFIC__INIT;
    struct buffer bytes = {0};
    int rc = error_no_memory(err);

    traffic.hosts = calloc(report->trace.hosts.count + 1, sizeof(Ct__HostTraffic *));
    traffic.slowest = slowest;
    if (sums && traffic.hosts) {
        sum_hosts(report, sums, &traffic);
        choose_slowest(report, links, &traffic);
        if (message_pack(&traffic, &bytes))
            rc = file_write_all(STDOUT_FILENO, bytes.data, bytes.size);
    }
    buffer_free(&bytes);
    free(traffic.hosts);
    free(sums);
    return rc;
}

int live_bandwidth_main(char **words)
{
    struct segment_place from = {(uint32_t)strtoul(words[1], NULL, 10),
                                 strtoll(words[2], NULL, 10)};
    int fd = memfd_create("segment", MFD_CLOEXEC);
    struct path copy = path_format("/proc/self/fd/%d", fd);
    struct analysis_request request = {
        .input = {(char *[]){copy.text}, 1, .attempt = UNKNOWN},
        .memory_bytes = ANALYSE_DEFAULT_MEMORY_BYTES,
        .slow_fraction = strtod(words[3], NULL),
    };
    struct report report = {0};
    struct error err;
    int rc =
        fd < 0 ? error_system(&err, "cannot copy a segment") : copy_end(fd, words[0], from, &err);

    if (rc == 0 && (rc = analyse(&request, &report, &err)) == 0)
        rc = print_traffic(&report, &err);
    report_free(&report);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}
