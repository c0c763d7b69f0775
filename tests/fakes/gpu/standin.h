/* A GPU for tests: stand-ins for libcuda.so.1 and libcupti, and how a program feeds them work.
 *
 * A program links the stand-in driver, calls cuInit, and submits the records that real work would
 * have left. The stand-in CUPTI passes them to its client, and aborts with a line that starts
 * "stand-in:" when the client breaks one of CUPTI's rules.
 *
 * Records stay in the order of their submission, and real traces have a kernel before its call.
 * Version 13 gives each thread a buffer of its own. GPU work is unfinished while it has a start but
 * no end, or while its end is still to come. Such work keeps its whole buffer from the client,
 * except in a forced flush, which hands it over without times.
 *
 * STANDIN_FAIL=FUNCTION=CODE makes a CUPTI function return that code; cuptiActivityEnable:KIND in
 * place of FUNCTION refuses one kind of record, and cuptiEnableCallback:DOMAIN:ID or
 * cuptiEnableCallback:DOMAIN callbacks. It also works for the driver's cuDeviceGet. STANDIN_VERSION
 * replaces cuptiGetVersion's answer, and STANDIN_LAST_CORRELATION is the id before the first.
 * A kernel's name is gone once its buffer has been returned, unless STANDIN_KEEP_NAMES is set.
 *
 * There are three devices, the last a MIG instance. Byte i of device d's UUID is 0xa0 + 16d + i,
 * and of the instance's 0x10 + i. CUDA_VISIBLE_DEVICES may list their numbers in any order. */
#ifndef TESTS_FAKES_GPU_STANDIN_H
#define TESTS_FAKES_GPU_STANDIN_H

#include <cupti_activity.h>
#include <stdbool.h>

#define STANDIN_DEVICES 3
#define STANDIN_MIG_DEVICE 2

/* Room for any record of any version. */
union standin_record {
    CUpti_ActivityKind kind;
    CUpti_ActivityKernel9 kernel;
    CUpti_ActivityMemcpy5 copy;
    CUpti_ActivityMemcpyPtoP4 peer;
    CUpti_ActivityMemset4 fill;
    CUpti_ActivityGraphTrace graph; /* if enabled, it replaces the work that has a graphId */
    CUpti_ActivityAPI call;
    CUpti_ActivityDevice4 device;
    CUpti_ActivityContext context;
    CUpti_ActivitySynchronization sync;
    struct {
        CUpti_ActivitySynchronization sync;
        uint64_t event_sync_id;
        CUresult result;
    } query; /* CUDA 13's form of the same */
    CUpti_ActivityMemory3 memory;
    CUpti_ActivityUnifiedMemoryCounter2 unified;
    CUpti_ActivityOverhead overhead;
    uint8_t bytes[256];
};

enum standin_event {
    STANDIN_DROP,          /* CUPTI drops one record */
    STANDIN_TEAR,          /* the current buffer ends in a half-written record */
    STANDIN_FINISH,        /* all work without an end ends, 1000 ns after its start */
    STANDIN_AWAIT_FLUSH,   /* returns once the client has begun and completed a flush */
    STANDIN_RESET,         /* cudaDeviceReset */
    STANDIN_FATAL_ERROR,   /* CUPTI runs out of memory and shuts down; version 13 only */
    STANDIN_TAKEOVER,      /* another client registers its own buffers and clock */
    STANDIN_STUCK_FLUSHES, /* no forced flush returns from now on */
    STANDIN_DRIVER_READY,  /* the driver's own: cuInit is about to return */
    STANDIN_WARNING,       /* CUPTI warns that it is short of buffers; version 13 only */
};

/* What the program reaches CUPTI through. Without one attached, work leaves no records. */
struct standin_tool {
    /* A kernel with a start but no end is still running. A call's thread is filled in. */
    void (*submit)(const union standin_record *record);
    void (*cause)(enum standin_event event);
    uint64_t (*now_ns)(void);
    /* Hands over these records on the calling thread, ahead of any that wait, in as few buffers and
     * with as few checks as can be. Returns the nanoseconds that the client took over them. */
    int64_t (*deliver_now)(const union standin_record *records, size_t count);
    /* Whether CUPTI would now spend time on such a record. */
    bool (*is_wanted)(const union standin_record *record);
};

void standin_attach(const struct standin_tool *tool);
const struct standin_tool *standin_tool(void);

/* The stand-in CUPTI counts its callbacks in and out with this, as CUDA may not be called there. */
void standin_count_callback(int step);

/* A new correlation id. They wrap, and 0 is left out. */
uint32_t standin_correlation(void);

/* Submits a runtime or driver call. It also fires its entry and exit callbacks on the
 * calling thread, if the client has enabled them. */
void standin_call(CUpti_ActivityKind kind, CUpti_CallbackId id, uint32_t correlation,
                  uint64_t start_ns, uint64_t end_ns, uint32_t result);

/* 4096 bytes that the driver reports as a device's or as pinned. Both are really host memory. */
void *standin_device_memory(int device);
void *standin_pinned_memory(void);

#endif
