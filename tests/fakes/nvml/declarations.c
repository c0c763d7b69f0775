/* Compiles only if the sampler's declarations agree with NVIDIA's header. */
#include <nvml.h>
#include <stddef.h>

#include "agent/sample/nvml.h"

#define X(id, value, theirs) _Static_assert((long long)ML_##id == (long long)(theirs), #theirs);
NVML_CONSTANT_TABLE(X)
#undef X

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(struct ours) == sizeof(theirs), #theirs)
#define SAME_MEMBER(ours, member, theirs, their_member)                                     \
    _Static_assert(offsetof(struct ours, member) == offsetof(theirs, their_member) &&       \
                       sizeof((struct ours){0}.member) == sizeof((theirs){0}.their_member), \
                   #their_member)

SAME_SIZE(nvml_utilisation, nvmlUtilization_t);
SAME_MEMBER(nvml_utilisation, gpu, nvmlUtilization_t, gpu);
SAME_MEMBER(nvml_utilisation, memory, nvmlUtilization_t, memory);
SAME_SIZE(nvml_memory, nvmlMemory_t);
SAME_MEMBER(nvml_memory, used, nvmlMemory_t, used);
SAME_SIZE(nvml_memory_v2, nvmlMemory_v2_t);
SAME_MEMBER(nvml_memory_v2, version, nvmlMemory_v2_t, version);
SAME_MEMBER(nvml_memory_v2, used, nvmlMemory_v2_t, used);
_Static_assert(ML_MEMORY_V2 == nvmlMemory_v2, "nvmlMemory_v2");
SAME_SIZE(nvml_field, nvmlFieldValue_t);
SAME_MEMBER(nvml_field, id, nvmlFieldValue_t, fieldId);
SAME_MEMBER(nvml_field, scope, nvmlFieldValue_t, scopeId);
SAME_MEMBER(nvml_field, type, nvmlFieldValue_t, valueType);
SAME_MEMBER(nvml_field, result, nvmlFieldValue_t, nvmlReturn);
SAME_MEMBER(nvml_field, narrow, nvmlFieldValue_t, value.uiVal);
SAME_MEMBER(nvml_field, wide, nvmlFieldValue_t, value.ullVal);

/* With the layouts equal, our parameter lists are read again with their structs in place of ours.
 * Their enums are compatible with unsigned. */
#define nvml_utilisation nvmlUtilization_st
#define nvml_memory nvmlMemory_st
#define nvml_memory_v2 nvmlMemory_v2_st
#define nvml_field nvmlFieldValue_st
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define X(member, function, parameters) \
    _Static_assert(_Generic(&function, unsigned(*) parameters : 1, default : 0), #function);
NVML_FUNCTION_TABLE(X)
#undef X
