#include "analysis/bandwidth/network_devices.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/render/columns.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "base/cover.h"
#include "base/file.h"
#include "base/model/tcp_samples.h"
#include "base/text.h"

#define SORTER_PERCENT 2
#define MAX_TEXT_ROWS 16

/* An RDMA port has the tracks "ADAPTER port N sent (MB/s)" and "... received (MB/s)". */
#define PORT_WORD " port "
#define PORT_SENT " sent (MB/s)"
#define PORT_RECEIVED " received (MB/s)"

/* Any port or interface may have the track "DEVICE speed (Gbit/s)". */
#define DEVICE_SPEED " speed (Gbit/s)"

/* RDMA is unused if it moved this many times less than the job's sockets. */
#define UNUSED_TIMES 10

/* Another interface is a better path if it is this many times as fast. */
#define FASTER_TIMES 2

/* A sample, or with a name of 0 an operation that lasts until end_ns. Sorted by host and time. */
struct device_record {
    uint64_t name;
    double value;
    int64_t end_ns;
};

/* One track of the current host. */
struct device_track {
    const char *name;
    double value;                /* of its last sample */
    int64_t time_ns, covered_ns; /* that sample's time, and the time in operations until then */
    double bytes;
    int64_t active_ns; /* of a port: the time in operations during which it moved those */
    double all_bytes;  /* of a port: also outside operations */
};

struct network_devices {
    struct report *report;
    struct sorter *sorter;
    bool has_samples;
    ARRAY(struct device_track) tracks;
    struct cover operations; /* the host's, so far */
};

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    struct network_devices *devices = calloc(1, sizeof(*devices));

    (void)options;
    if (!devices || !(devices->sorter = sorter_create(context->budget, SORTER_PERCENT))) {
        free(devices);
        return error_no_memory(err);
    }
    devices->report = context->report;
    *state = devices;
    return 0;
}

static void destroy(void *state)
{
    struct network_devices *devices = state;

    sorter_destroy(devices->sorter);
    free(devices->tracks.items);
    free(devices);
}

static bool is_port(const char *track)
{
    return strstr(track, PORT_WORD) &&
           (text_ends_with(track, PORT_SENT) || text_ends_with(track, PORT_RECEIVED));
}

static bool is_tcp(const char *track)
{
    return text_after(track, TCP_LOCAL_PREFIX) && strstr(track, TCP_LOCAL_DEVICE) &&
           text_ends_with(track, TCP_LOCAL_SUFFIX);
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct network_devices *devices = state;
    const struct trace *trace = &devices->report->trace;
    struct device_record record = {.end_ns = event->end_ns};
    int64_t host;

    if (event->category == CATEGORY_SAMPLE) {
        const char *track = trace_name(trace, event->name);
        int64_t bits = fields_get(&event->fields, FIELD_VALUE, 0);

        memcpy(&record.value, &bits, sizeof(bits));
        bool is_wanted = is_port(track) || is_tcp(track) || text_ends_with(track, DEVICE_SPEED);

        if (!is_wanted || !(record.value >= 0 && record.value < 1e18))
            return 0;
        record.name = event->name;
        host = trace_rank_of(trace, event);
        devices->has_samples = true;
    } else if (event->shape == SHAPE_SLICE && op_family(event_op(event)) == FAMILY_COLLECTIVE &&
               event_communicates(event)) {
        host = trace->ranks.items[trace_rank_of(trace, event)].host;
    } else {
        return 0;
    }
    struct sort_key key = {{(uint64_t)host, (uint64_t)event->start_ns}};

    return host < 0 ? 0 : sorter_add(devices->sorter, key, &record, sizeof(record), err);
}

/* Adds what happened since the track's last sample. False when out of memory. */
static bool take_sample(struct network_devices *devices, const char *name, int64_t time_ns,
                        double value)
{
    int64_t covered_ns = cover_before(&devices->operations, time_ns);
    struct device_track *track = devices->tracks.items;

    while (track != ARRAY_END(devices->tracks) && track->name != name)
        track++;
    if (track == ARRAY_END(devices->tracks))
        return ARRAY_PUSH(devices->tracks,
                          (struct device_track){name, value, time_ns, covered_ns, 0, 0, 0});
    if (is_tcp(name)) {
        track->bytes += fmax(value - track->value, 0);
    } else if (is_port(name)) {
        double bytes = track->value * 1e6 * (double)(time_ns - track->time_ns) / 1e9;

        track->all_bytes += bytes;
        track->bytes += covered_ns > track->covered_ns ? bytes : 0;
        track->active_ns += covered_ns - track->covered_ns;
    }
    track->value = value;
    track->time_ns = time_ns;
    track->covered_ns = covered_ns;
    return true;
}

static int compare_tracks(const void *a, const void *b)
{
    return strcmp(((const struct device_track *)a)->name, ((const struct device_track *)b)->name);
}

/* Returns the name of the interface or port that a track belongs to. */
static struct path device_of(const char *track)
{
    const char *end = strrchr(track, ' ');

    if (is_tcp(track)) {
        track = strstr(track, TCP_LOCAL_DEVICE) + strlen(TCP_LOCAL_DEVICE);
    } else {
        /* The unit has one word before it. */
        const char *word = memrchr(track, ' ', (size_t)(end - track));

        end = word ? word : track;
    }
    return path_format("%.*s", (int)MAX(end - track, 0), track);
}

static struct buffer *begin_row(struct long_table *table, int host, const char *transport,
                                const struct device_track *track)
{
    struct buffer *out = long_table_row(table);

    json_writer_text(out, "host", report_host(table->report, host));
    json_writer_text(out, "device", device_of(track->name).text);
    json_writer_text(out, "transport", transport);
    return out;
}

static void write_tcp(struct long_table *table, int host, const struct device_track *track)
{
    const char *address = track->name + strlen(TCP_LOCAL_PREFIX);
    struct buffer *out = begin_row(table, host, "tcp", track);

    json_writer_text(out, "address", path_format("%.*s", (int)strcspn(address, " "), address).text);
    json_writer_rate(out, "bytes", round(track->bytes));
    json_writer_rate(out, "sent_bytes_per_s", NAN);
}

static void write_port(struct long_table *table, int host, const struct device_track *sent,
                       double received_bytes)
{
    struct buffer *out = begin_row(table, host, "rdma", sent);

    json_writer_text(out, "address", NULL);
    json_writer_rate(out, "bytes", round(sent->bytes + received_bytes));
    json_writer_rate(out, "sent_bytes_per_s", round(sent->bytes * 1e9 / (double)sent->active_ns));
}

/* Returns a device's speed in bytes per second, or 0 if it is unknown. */
static double speed_of(const struct network_devices *devices, const char *device)
{
    struct path name = path_format("%s" DEVICE_SPEED, device);

    for (size_t i = 0; i < devices->tracks.count; i++) {
        if (!strcmp(devices->tracks.items[i].name, name.text))
            return devices->tracks.items[i].value * 1e9 / 8;
    }
    return 0;
}

/* Notes it in the report if the host's sockets had a better path than the one that they took: RDMA
 * that nothing used, or else a much faster interface. */
static void look_for_better_path(struct network_devices *devices, int host)
{
    const struct device_track *used = NULL, *port = NULL, *fastest = NULL;
    double rdma_bytes = 0;

    for (size_t i = 0; i < devices->tracks.count; i++) {
        const struct device_track *track = &devices->tracks.items[i];

        rdma_bytes += track->all_bytes;
        if (is_tcp(track->name))
            used = !used || track->bytes > used->bytes ? track : used;
        else if (is_port(track->name))
            port = port ? port : track;
        else if (!strstr(track->name, PORT_WORD))
            fastest = !fastest || track->value > fastest->value ? track : fastest;
    }
    if (!used || (port && rdma_bytes * UNUSED_TIMES >= used->bytes) || (!port && !fastest))
        return;
    struct path taken = device_of(used->name), better = device_of((port ? port : fastest)->name);
    double taken_speed = speed_of(devices, taken.text);
    struct unused_path path = {host, .is_rdma = port, .tcp_bytes = used->bytes,
                               .bytes_per_s = speed_of(devices, better.text)};

    if (!port && !(taken_speed > 0 && path.bytes_per_s >= FASTER_TIMES * taken_speed))
        return;
    struct trace *trace = &devices->report->trace;

    path.taken = string_table_add_string(&trace->names, taken.text);
    path.better = string_table_add_string(&trace->names, better.text);
    trace->failed |= !ARRAY_PUSH(devices->report->unused_paths, path);
}

static void finish_host(struct network_devices *devices, struct long_table *table, int host)
{
    double received_bytes = 0;

    /* This puts each port's received bytes just before its sent bytes. */
    ARRAY_SORT(devices->tracks, compare_tracks);
    for (size_t i = 0; i < devices->tracks.count; i++) {
        const struct device_track *track = &devices->tracks.items[i];

        if (is_tcp(track->name))
            write_tcp(table, host, track);
        else if (text_ends_with(track->name, PORT_SENT) && track->active_ns)
            write_port(table, host, track, received_bytes);
        received_bytes = text_ends_with(track->name, PORT_RECEIVED) ? track->bytes : 0;
    }
    look_for_better_path(devices, host);
    devices->tracks.count = 0;
    devices->operations = (struct cover){0};
}

static int finish(void *state, struct error *err)
{
    struct network_devices *devices = state;
    struct report *report = devices->report;
    struct long_table table = long_table_begin(report, &report->result, "network_devices");
    struct sorted_record sorted;
    int host = 0, rc = devices->has_samples ? sorter_rewind(devices->sorter, err) : 0;

    while (devices->has_samples && rc >= 0 &&
           (rc = sorter_next(devices->sorter, &sorted, err)) > 0) {
        const struct device_record *record = sorted.data;
        int64_t time_ns = (int64_t)sorted.key.part[1];

        if ((int)sorted.key.part[0] != host)
            finish_host(devices, &table, host);
        host = (int)sorted.key.part[0];
        if (!record->name) {
            cover_add(&devices->operations, time_ns, record->end_ns);
        } else if (!take_sample(devices, trace_name(&report->trace, record->name), time_ns,
                                record->value)) {
            rc = error_no_memory(err);
        }
    }
    finish_host(devices, &table, host);
    long_table_end(&table);
    return rc;
}

const struct analysis network_devices_analysis = {.skips_compute = true,
                                                  .create = create,
                                                  .destroy = destroy,
                                                  .on_event = on_event,
                                                  .finish = finish};

void network_devices_add_text(const struct json_value *result, struct buffer *out)
{
    columns_add_text(out, result, "network_devices", "Network devices that carried the traffic",
                     "host|device|transport|address|sent and received=bytes|"
                     "sent during collectives=sent_bytes_per_s",
                     MAX_TEXT_ROWS);
}
