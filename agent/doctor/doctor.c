#include "agent/doctor/doctor.h"

#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "agent/doctor/isolation.h"
#include "agent/doctor/peers.h"
#include "agent/sample/nvml.h"
#include "base/array.h"
#include "base/log.h"
#include "base/text.h"

/* Extra time for hosts that start late, and for checks that are slow to die. */
#define PEER_MARGIN_NS (5 * NS_PER_S)

#define MOUNT_REMEDY "look for a stalled file system with `df`"
#define NETWORK_REMEDY "check the collector's address, the name service and the firewall"

static const struct check_row {
    const char *name;
    check *run;
    const char *source; /* skip it unless --trace has this source */
    check *needs;       /* must pass first, and may not need another itself */
    const char *remedy; /* if it crashes or hangs */
} rows[] = {
    {"program", check_program, NULL, NULL, MOUNT_REMEDY},
    {"probe", check_probe, NULL, NULL, "build clustertrace again on this system"},
    {"permissions", check_devices, "cuda", NULL, MOUNT_REMEDY},
    {"driver", check_driver, "cuda", NULL, NVML_STALL_REMEDY},
    {"CUPTI", check_cupti, "cuda", check_driver,
     "set CLUSTERTRACE_CUPTI to the libcupti of the driver's CUDA version"},
    {"profilers", check_profilers, NULL, NULL, "run one tool at a time"},
    {"NCCL", check_nccl, "nccl", NULL, "install NCCL again"},
    {"NCCL plugin", check_nccl_plugin, "nccl", NULL, "run `unset NCCL_PROFILER_PLUGIN`"},
    {"NVML", check_nvml, "samples", NULL, NVML_STALL_REMEDY},
    {"MPI", check_mpi, "mpi", NULL, "check the installation with `ompi_info`"},
    {"shared memory", check_shared_memory, NULL, NULL, MOUNT_REMEDY},
    {"spool", check_spool, NULL, NULL, MOUNT_REMEDY},
    {"output", check_output, NULL, NULL, MOUNT_REMEDY},
    {"collector", check_collector, NULL, NULL, NETWORK_REMEDY},
    {"clock", check_clock, NULL, NULL, "look for clocksource errors in `dmesg`"},
    {"clock offset", check_clock_offset, NULL, check_collector, NETWORK_REMEDY},
};

static const char *const verdict_names[] = {
    [VERDICT_SKIPPED] = "skipped",
    [VERDICT_OK] = "ok",
    [VERDICT_WARNING] = "warning",
    [VERDICT_FAILED] = "FAILED",
};

/* Whether a check should run. If not, results[row] says why. */
static bool is_due(const struct checked_run *plan, size_t row, struct check_result results[])
{
    if (rows[row].source && !strstr(plan->sources, rows[row].source)) {
        results[row] = check_result(VERDICT_SKIPPED, "--trace leaves out %s", rows[row].source);
        return false;
    }
    for (size_t i = 0; i < row; i++) {
        if (rows[i].run == rows[row].needs && results[i].verdict != VERDICT_OK) {
            results[row] = check_result(VERDICT_SKIPPED, "needs a working %s", rows[i].name);
            return false;
        }
    }
    return true;
}

/* Runs either the independent or the dependent checks, in parallel. So a host takes at most twice
 * --check-limit, however many checks hang. */
static void run_wave(const struct checked_run *plan, bool dependent, struct check_result results[])
{
    struct isolation running[ARRAY_LEN(rows)] = {0};

    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        if ((rows[i].needs != NULL) == dependent && is_due(plan, i, results))
            running[i] = isolation_start(rows[i].run, plan, plan->limit_ns);
    }
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        if (running[i].pid)
            results[i] = isolation_finish(&running[i], rows[i].remedy);
    }
}

static void add_line(struct buffer *out, const char *name, const char *verdict, const char *text)
{
    char host[HOST_NAME_BYTES];

    clock_host_name(host);
    text_add_printable(out, host);
    buffer_printf(out, "  %-13s  %-7s  ", name, verdict);
    text_add_printable(out, text);
    buffer_add_char(out, '\n');
}

/* mpirun reads a rank's output through a pseudo-terminal, whose output processing would split it
 * into partial lines. So turn that off for this one write. */
static int write_at_once(const struct buffer *out)
{
    struct termios before, raw;
    bool terminal = getenv("OMPI_COMM_WORLD_RANK") && tcgetattr(STDOUT_FILENO, &before) == 0;

    if (terminal) {
        raw = before;
        raw.c_oflag &= ~(tcflag_t)OPOST;
        tcsetattr(STDOUT_FILENO, TCSANOW, &raw);
    }
    int rc = out->failed ? -ENOMEM : file_write_all(STDOUT_FILENO, out->data, out->size);

    if (terminal)
        tcsetattr(STDOUT_FILENO, TCSANOW, &before);
    return rc;
}

static int check_host(const struct checked_run *plan)
{
    struct check_result results[ARRAY_LEN(rows)] = {0};
    struct buffer out = {0};
    int status = EXIT_DONE;

    run_wave(plan, false, results);
    run_wave(plan, true, results);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        add_line(&out, rows[i].name, verdict_names[results[i].verdict], results[i].text);
        if (results[i].verdict == VERDICT_FAILED)
            status = EXIT_FAILED;
    }
    int rc = write_at_once(&out);

    buffer_free(&out);
    if (rc < 0)
        log_error("cannot write the results: %s", strerror(-rc));
    return rc < 0 ? EXIT_FAILED : status;
}

int doctor_run(const struct checked_run *plan)
{
    int64_t deadline_ns = clock_now_ns() + 2 * plan->limit_ns + PEER_MARGIN_NS;
    int status = peers_local_place().rank == 0 ? check_host(plan) : EXIT_DONE;

    peers_await(plan, status != EXIT_DONE, deadline_ns);
    return status;
}
