/* The checks of gpuagent --doctor. Each runs in its own child process, so it may load libraries and
 * change the environment, and need not clean up. To add one, declare it here and add a row in
 * doctor.c. */
#ifndef AGENT_DOCTOR_CHECK_H
#define AGENT_DOCTOR_CHECK_H

#include "agent/ipc/rendezvous.h"

/* The run that the user intends, as given by gpuagent's options. */
struct checked_run {
    const char *program; /* NULL if none was named */
    const char *sources;
    int64_t ring_bytes;
    const struct destination *destination;
    int64_t limit_ns; /* for each check */
};

enum check_verdict {
    VERDICT_SKIPPED,
    VERDICT_OK,
    VERDICT_WARNING, /* a trace may lack something */
    VERDICT_FAILED,  /* a trace will lack something that was asked for */
};

/* One line of the doctor's output. The text of a warning or a failure reads "CAUSE; REMEDY". */
struct check_result {
    enum check_verdict verdict;
    char text[1024];
};

struct check_result check_result(enum check_verdict verdict, const char *format, ...)
    PRINTF_LIKE(2);

typedef struct check_result check(const struct checked_run *plan);

/* program.c */
check check_program;
/* cuda.c */
check check_devices, check_driver, check_profilers;
/* cupti.c */
check check_cupti;
/* nccl.c */
check check_nccl, check_nccl_plugin;
/* nvml.c */
check check_nvml;
/* mpi.c */
check check_mpi;
/* files.c */
check check_probe, check_shared_memory, check_spool, check_output;
/* collector.c */
check check_collector, check_clock_offset;
/* clock.c */
check check_clock;

#endif
