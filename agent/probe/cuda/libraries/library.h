/* Finds and loads libcupti at run time, so that one build works with CUDA 12, with CUDA 13, and on
 * hosts that have neither. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_LIBRARY_H
#define AGENT_PROBE_CUDA_LIBRARIES_LIBRARY_H

#include <cupti_activity.h>

#include "base/error.h"

/* Well above the highest callback id of any domain, which is about 800 in CUDA 13. */
#define CUPTI_CALLBACK_IDS 2048

/* X(member, function): the functions that every supported version has. */
#define CUPTI_FUNCTION_TABLE(X)                                             \
    X(set_clock, cuptiActivityRegisterTimestampCallback)                    \
    X(read_clock, cuptiGetTimestamp)                                        \
    X(subscribe, cuptiSubscribe)                                            \
    X(unsubscribe, cuptiUnsubscribe)                                        \
    X(enable_callback, cuptiEnableCallback)                                 \
    X(enable_domain, cuptiEnableDomain)                                     \
    X(callback_name, cuptiGetCallbackName)                                  \
    X(set_thread_id_type, cuptiSetThreadIdType)                             \
    X(set_buffer_callbacks, cuptiActivityRegisterCallbacks)                 \
    X(enable, cuptiActivityEnable)                                          \
    X(disable, cuptiActivityDisable)                                        \
    X(configure_unified_memory, cuptiActivityConfigureUnifiedMemoryCounter) \
    X(flush, cuptiActivityFlushAll)                                         \
    X(next_record, cuptiActivityGetNextRecord)                              \
    X(take_dropped_count, cuptiActivityGetNumDroppedRecords)

struct cupti_library {
#define X(member, function) __typeof__(function) *member;
    CUPTI_FUNCTION_TABLE(X)
#undef X

    /* NULL before CUDA 12.5. */
    CUptiResult (*enable_runtime_call)(CUpti_CallbackId id, uint8_t enable);
    CUptiResult (*enable_driver_call)(CUpti_CallbackId id, uint8_t enable);

    /* NULL in early CUDA 12. */
    CUptiResult (*enable_all_syncs)(uint8_t enable);

    uint32_t version; /* as cuptiGetVersion() gives it, or 0 */
};

/* Constant once cupti_library_load() has succeeded. */
extern struct cupti_library cupti;

/* Loads the library, checks its version and fills in `cupti`. Call it once, and only after the
 * driver is loaded: without a driver, some versions crash in any call. The library is never
 * unloaded. */
int cupti_library_load(struct error *err);

#endif
