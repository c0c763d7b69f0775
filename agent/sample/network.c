/* Samples the speed and the counters of the network ports that are up at the start, from sysfs.
 * The InfiniBand source also covers RoCE ports, whose RDMA traffic the Ethernet counters do not
 * see. CLUSTERTRACE_SYSFS replaces /sys, for example with a container's mount of the host's. */
#include <glob.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>

#include "agent/sample/sampler.h"
#include "agent/sample/series.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"

#define MAX_PORTS 64
#define COUNTERS_PER_PORT 4
#define SPEED_EVERY 100 /* rounds; reading it takes the lock of all network settings */
#define SYSFS_VARIABLE "CLUSTERTRACE_SYSFS"

struct port_counter {
    const char *what;
    enum series_kind kind;
    double per_unit;
    unsigned every;        /* read it once in this many rounds */
    const char *files[12]; /* those that exist are summed */
};

struct counter_folder {
    const char *name; /* in a port's directory */
    struct port_counter counters[COUNTERS_PER_PORT];
};

struct port_family {
    const char *pattern; /* of the ports' directories, below sysfs */
    /* Only the ports with the highest priority are sampled, and none with priority 0. */
    int (*priority)(const char *directory);
    struct path (*name)(const char *directory);
    const char *remedy;               /* for a port without counters, if that deserves a note */
    struct counter_folder folders[2]; /* a port uses the first that has its received bytes */
};

struct sampled_port {
    const char *directory;
    const struct counter_folder *folder;
    struct sample_series series[COUNTERS_PER_PORT];
};

static bool read_number(const char *path, uint64_t *number)
{
    char text[64], *end;

    /* An unknown speed is -1. */
    if (file_read_text(path, text, sizeof(text)) < 0 || *text == '-')
        return false;
    *number = strtoull(text, &end, 10);
    return end != text;
}

/* Prefers physical interfaces. A container host has hundreds of virtual ones, whose traffic also
 * passes the physical ones. Inside a container there are only virtual ones. */
static int ethernet_priority(const char *directory)
{
    char state[16] = "";
    uint64_t type;

    file_read_text(path_format("%s/operstate", directory).text, state, sizeof(state));
    if (!read_number(path_format("%s/type", directory).text, &type) || type == ARPHRD_LOOPBACK ||
        strstr(state, "down"))
        return 0;
    return file_exists(path_format("%s/device", directory).text) ? 2 : 1;
}

static struct path ethernet_name(const char *directory)
{
    return path_format("%s", path_last_part(directory));
}

static int infiniband_priority(const char *directory)
{
    char state[32] = "";

    file_read_text(path_format("%s/state", directory).text, state, sizeof(state));
    return !strstr(state, "DOWN");
}

static struct path infiniband_name(const char *directory)
{
    struct path adapter = path_directory(path_directory(directory).text);

    return path_format("%s port %s", path_last_part(adapter.text), path_last_part(directory));
}

static const struct port_family ethernet = {
    .pattern = "class/net/*",
    .priority = ethernet_priority,
    .name = ethernet_name,
    .folders = {{
        "statistics",
        {
            {"received (MB/s)", SERIES_RATE, 1e6, 1, {"rx_bytes"}},
            {"sent (MB/s)", SERIES_RATE, 1e6, 1, {"tx_bytes"}},
            {"errors", SERIES_GROWTH, 1, 5, {"rx_errors", "tx_errors", "rx_missed_errors"}},
            {"speed (Gbit/s)", SERIES_LEVEL, 1000, SPEED_EVERY, {"../speed"}},
        },
    }},
};

/* Linux shows either folder only in the adapter's own network namespace. Each file read is a query
 * to the adapter's firmware. */
static const struct port_family infiniband = {
    .pattern = "class/infiniband/*/ports/*",
    .priority = infiniband_priority,
    .name = infiniband_name,
    .remedy = "in a container, mount the host's /sys/class and /sys/devices below a folder, and "
              "name that in " SYSFS_VARIABLE,
    /* InfiniBand's standard counters, whose data is in words of 4 bytes. */
    .folders[0] =
        {
            "counters",
            {
                {"received (MB/s)", SERIES_RATE, 1e6 / 4, 1, {"port_rcv_data"}},
                {"sent (MB/s)", SERIES_RATE, 1e6 / 4, 1, {"port_xmit_data"}},
                {"errors",
                 SERIES_GROWTH,
                 1,
                 10,
                 {"symbol_error", "link_error_recovery", "link_downed", "port_rcv_errors",
                  "port_rcv_remote_physical_errors", "port_xmit_discards",
                  "local_link_integrity_errors", "excessive_buffer_overrun_errors"}},
                {"speed (Gbit/s)", SERIES_LEVEL, 1, SPEED_EVERY, {"../rate"}},
            },
        },
    /* A driver without InfiniBand management support has only its own counters. These names are AWS
     * EFA's. */
    .folders[1] =
        {
            "hw_counters",
            {
                {"received (MB/s)", SERIES_RATE, 1e6, 1, {"rx_bytes"}},
                {"sent (MB/s)", SERIES_RATE, 1e6, 1, {"tx_bytes"}},
                {"errors",
                 SERIES_GROWTH,
                 1,
                 10,
                 {"rx_drops", "rdma_read_wr_err", "rdma_write_wr_err", "retrans_timeout_events",
                  "unresponsive_remote_events", "impaired_remote_conn_events"}},
                {"speed (Gbit/s)", SERIES_LEVEL, 1, SPEED_EVERY, {"../rate"}},
            },
        },
};

/* False if a file that exists cannot be read now, since a smaller sum would look like a reset. */
static bool read_counter(const struct sampled_port *port, const struct port_counter *counter,
                         uint64_t *sum)
{
    bool any = false;

    *sum = 0;
    for (const char *const *file = counter->files; *file; file++) {
        struct path path = path_format("%s/%s/%s", port->directory, port->folder->name, *file);
        uint64_t number;

        if (read_number(path.text, &number)) {
            *sum += number;
            any = true;
        } else if (file_exists(path.text)) {
            return false;
        }
    }
    return any;
}

static void sample_port(struct sampler *worker, struct sampled_port *port, unsigned round)
{
    for (size_t i = 0; i < COUNTERS_PER_PORT; i++) {
        const struct port_counter *counter = &port->folder->counters[i];
        uint64_t reading;

        if (round % counter->every == 0 && read_counter(port, counter, &reading))
            series_add(&port->series[i], worker, clock_now_ns(), reading);
    }
}

static const struct counter_folder *find_folder(const struct port_family *family,
                                                const char *directory)
{
    for (size_t i = 0; i < ARRAY_LEN(family->folders) && family->folders[i].name; i++) {
        const struct counter_folder *folder = &family->folders[i];
        const char *received = folder->counters[0].files[0];

        if (file_exists(path_format("%s/%s/%s", directory, folder->name, received).text))
            return folder;
    }
    return NULL;
}

/* Its `folder` is NULL if it has no counters. */
static struct sampled_port make_port(const struct port_family *family, const char *directory)
{
    struct sampled_port port = {.directory = directory, .folder = find_folder(family, directory)};
    struct path name = family->name(directory);

    for (size_t i = 0; port.folder && i < COUNTERS_PER_PORT; i++) {
        const struct port_counter *counter = &port.folder->counters[i];

        port.series[i] = series_make(name.text, counter->what, counter->kind, counter->per_unit);
    }
    return port;
}

static size_t choose_ports(const struct port_family *family, const glob_t *found,
                           struct sampled_port ports[MAX_PORTS])
{
    size_t count = 0;
    int highest = 1;

    for (size_t i = 0; i < found->gl_pathc; i++) {
        int priority = family->priority(found->gl_pathv[i]);

        if (priority > highest) {
            highest = priority;
            count = 0;
        }
        if (priority == highest && count < MAX_PORTS)
            ports[count++] = make_port(family, found->gl_pathv[i]);
    }
    return count;
}

/* Removes the ports that have no counters, with one note for all of them. Returns how many
 * remain. */
static size_t drop_uncounted(struct sampler *worker, const struct port_family *family,
                             struct sampled_port *ports, size_t count)
{
    const char *example = NULL;
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        if (ports[i].folder)
            ports[kept++] = ports[i];
        else if (!example)
            example = ports[i].directory;
    }
    if (example && family->remedy)
        worker_note(worker,
                    "samples are missing for %zu of %zu ports that are up, such as %s: sysfs shows "
                    "no byte counters for them; %s",
                    count - kept, count, family->name(example).text, family->remedy);
    return kept;
}

static const char *find_sysfs(struct sampler *worker)
{
    const char *given = getenv(SYSFS_VARIABLE);

    if (!given || !*given)
        return "/sys";
    if (file_exists(path_format("%s/class", given).text))
        return given;
    worker_note(worker,
                "samples of ports come from /sys, since %s has no folder 'class'; name a mount of "
                "sysfs in " SYSFS_VARIABLE,
                given);
    return "/sys";
}

static void sample_family(struct sampler *worker, const struct port_family *family)
{
    struct path pattern = path_format("%s/%s", find_sysfs(worker), family->pattern);
    struct sampled_port ports[MAX_PORTS];
    glob_t found = {0};
    size_t count =
        glob(pattern.text, 0, NULL, &found) == 0 ? choose_ports(family, &found, ports) : 0;

    count = drop_uncounted(worker, family, ports, count);
    for (unsigned round = 0; count && (!round || worker_sleep(worker)); round++) {
        for (size_t i = 0; i < count; i++)
            sample_port(worker, &ports[i], round);
    }
    globfree(&found);
}

void network_sample_ethernet(struct sampler *worker, unsigned unused)
{
    (void)unused;
    sample_family(worker, &ethernet);
}

void network_sample_infiniband(struct sampler *worker, unsigned unused)
{
    (void)unused;
    sample_family(worker, &infiniband);
}
