/* Samples the host's CPU load and memory use, from /proc. */
#include <stdlib.h>
#include <string.h>

#include "agent/sample/sampler.h"
#include "agent/sample/series.h"
#include "base/clock.h"
#include "base/file.h"

/* The columns of /proc/stat. The later ones, for virtual machines, are already included in the
 * first two. */
enum {
    COLUMN_IDLE = 3,
    COLUMN_IOWAIT = 4,
    COLUMN_COUNT = 8
};

struct cpu_ticks {
    uint64_t busy;
    uint64_t all;
    int64_t time_ns;
};

static bool read_ticks(struct cpu_ticks *ticks)
{
    char text[256], *at = text + strlen("cpu ");

    if (file_read_text("/proc/stat", text, sizeof(text)) < 0 || strncmp(text, "cpu ", 4) != 0)
        return false;
    *ticks = (struct cpu_ticks){.time_ns = clock_now_ns()};
    for (int column = 0; column < COLUMN_COUNT; column++) {
        uint64_t count = strtoull(at, &at, 10);

        ticks->all += count;
        ticks->busy += column == COLUMN_IDLE || column == COLUMN_IOWAIT ? 0 : count;
    }
    return true;
}

static void sample_load(struct sampler *worker, struct sample_series *load,
                        struct cpu_ticks *before)
{
    struct cpu_ticks now;

    if (!read_ticks(&now) || now.all == before->all)
        return;
    /* The kernel's count of waiting for I/O can go down. */
    if (before->time_ns && now.busy >= before->busy && now.all > before->all) {
        uint64_t per_mille = 1000 * (now.busy - before->busy) / (now.all - before->all);

        series_add(load, worker, before->time_ns, per_mille < 1000 ? per_mille : 1000);
    }
    *before = now;
}

static int64_t kibibytes(const char *meminfo, const char *key)
{
    const char *line = strstr(meminfo, key);

    return line ? strtoll(line + strlen(key), NULL, 10) : -1;
}

static void sample_memory(struct sampler *worker, struct sample_series *memory)
{
    char text[512];

    if (file_read_text("/proc/meminfo", text, sizeof(text)) < 0)
        return;
    int64_t total = kibibytes(text, "MemTotal:"), available = kibibytes(text, "MemAvailable:");

    /* Rounded to MB, or the value would never repeat and every sample would be stored. */
    if (available >= 0 && total >= available)
        series_add(memory, worker, clock_now_ns(), (uint64_t)(total - available) * 1024 / 1000000);
}

void host_sample(struct sampler *worker, unsigned unused)
{
    struct sample_series load = series_make("CPU", "load (%)", SERIES_LEVEL, 10);
    struct sample_series memory = series_make("host", "memory used (GB)", SERIES_LEVEL, 1e3);
    struct cpu_ticks before = {0};

    (void)unused;
    do {
        sample_load(worker, &load, &before);
        sample_memory(worker, &memory);
    } while (worker_sleep(worker));
}
