/* The NVTX source: receives the NVTX calls of every library in the process, and records their
 * ranges and marks. NVTX loads the probe through NVTX_INJECTION64_PATH. The domain handles that it
 * returns are lasting labels, and the range ids are the recorder's event ids. */
#include <string.h>
#include <wchar.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "agent/probe/api/api.h"
#include "agent/probe/capture.h"
#include "agent/probe/nccl/plugin.h"
#include "agent/probe/nvtx/range_stack.h"
#include "agent/probe/nvtx/strings.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/text.h"

/* Enough for about 4,000 domains. Further ones are treated as the default domain. */
#define DOMAIN_NAMES_BYTES (256 << 10)

/* The id of a range that is not recorded, since NVTX ids must not be 0. No event has this id. */
#define DROPPED_RANGE 1

enum action {
    MARK,
    START,
    PUSH,
};

/* Converts a wide string to UTF-8, truncating it to fit. */
static const char *narrow(const wchar_t *wide, char text[NVTX_TEXT_BYTES])
{
    size_t size = 0;

    for (; wide && *wide && size + 5 <= NVTX_TEXT_BYTES; wide++)
        size += text_encode_utf8((uint32_t)*wide, text + size);
    text[size] = '\0';
    return text;
}

static inline bool is_idle(void)
{
    return !capture_may_be_on() && !capture_watches_ranges();
}

/* Returns what the NVTX function for `action` returns. */
static inline int64_t give_id(enum action action, nvtxDomainHandle_t domain, uint64_t id)
{
    if (action == PUSH)
        return nvtx_stack_push(domain, id);
    return id ? (int64_t)id : DROPPED_RANGE;
}

static inline int64_t act(enum action action, nvtxDomainHandle_t domain, struct label *name,
                          struct fields *fields)
{
    uint64_t id = 0;

    if (action == MARK) {
        if (capture_may_be_on())
            recorder_mark(CATEGORY_USER_ANNOTATION, name, clock_now_ns(), fields);
        return 0;
    }
    if (action == START)
        fields_set(fields, FIELD_ASYNC, 1);
    if (capture_watches(name->text) &&
        capture_enter_range(name->text, domain ? ((struct label *)domain)->text : NULL, fields))
        id = ENDS_CAPTURE;
    if (capture_may_be_on())
        id |= recorder_begin(CATEGORY_USER_ANNOTATION, name, clock_now_ns(), fields);
    return give_id(action, domain, id);
}

PROBE_APART static int64_t act_on_any_text(enum action action, const char *text)
{
    struct fields fields;
    uint64_t id = 0;

    if (action == PUSH && api_operator_begin(text, &id)) {
        int level = nvtx_stack_push(NULL, id);

        api_operator_pushed(level);
        return level;
    }
    if (!capture_may_be_on() && !(text && capture_watches(text)))
        return give_id(action, NULL, 0);
    fields.present = 0;
    return act(action, NULL, &(struct label){.text = text ? text : ""}, &fields);
}

/* A push of plain text is by far the most frequent call, and has a fast path. */
static inline int64_t act_on_text(enum action action, const char *text)
{
    if (action != PUSH || !text || capture_watches(text) || api_takes_operators())
        return act_on_any_text(action, text);
    return nvtx_stack_push(NULL, capture_may_be_on() ? recorder_begin_range(text) : 0);
}

static int64_t act_on_wide(enum action action, const wchar_t *wide)
{
    char text[NVTX_TEXT_BYTES];
    return act_on_text(action, is_idle() ? NULL : narrow(wide, text));
}

static void describe_payload(const nvtxEventAttributes_t *attributes, struct fields *fields)
{
    switch (attributes->payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
        if (attributes->payload.ullValue > INT64_MAX)
            fields_set_real(fields, FIELD_PAYLOAD_REAL, (double)attributes->payload.ullValue);
        else
            fields_set(fields, FIELD_PAYLOAD, attributes->payload.llValue);
        break;
    case NVTX_PAYLOAD_TYPE_INT64:
        fields_set(fields, FIELD_PAYLOAD, attributes->payload.llValue);
        break;
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
        fields_set(fields, FIELD_PAYLOAD, attributes->payload.uiValue);
        break;
    case NVTX_PAYLOAD_TYPE_INT32:
        fields_set(fields, FIELD_PAYLOAD, attributes->payload.iValue);
        break;
    case NVTX_PAYLOAD_TYPE_DOUBLE:
        fields_set_real(fields, FIELD_PAYLOAD_REAL, attributes->payload.dValue);
        break;
    case NVTX_PAYLOAD_TYPE_FLOAT:
        fields_set_real(fields, FIELD_PAYLOAD_REAL, attributes->payload.fValue);
        break;
    default:
        break;
    }
}

/* Returns the label of a registered string. If the string has no lasting label, it is copied into
 * `text`, and `passing` is returned as its label. */
static struct label *registered_name(nvtxStringHandle_t handle, struct label *passing,
                                     char text[NVTX_TEXT_BYTES])
{
    struct label *lasting = nvtx_string_find((uintptr_t)handle, text);

    passing->text = text;
    return lasting ? lasting : passing;
}

static int64_t act_on_attributes(enum action action, nvtxDomainHandle_t domain,
                                 const nvtxEventAttributes_t *attributes)
{
    char text[NVTX_TEXT_BYTES];
    struct label passing = {.text = ""}, *name = &passing;
    struct fields fields;

    if (is_idle())
        return give_id(action, domain, 0);
    fields.present = 0;
    if (domain)
        recorder_set_name(&fields, FIELD_DOMAIN, (struct label *)domain);
    if (attributes) {
        const nvtxMessageValue_t *message = &attributes->message;

        if (attributes->messageType == NVTX_MESSAGE_TYPE_ASCII && message->ascii)
            passing.text = message->ascii;
        else if (attributes->messageType == NVTX_MESSAGE_TYPE_UNICODE)
            passing.text = narrow(message->unicode, text);
        else if (attributes->messageType == NVTX_MESSAGE_TYPE_REGISTERED && message->registered)
            name = registered_name(message->registered, &passing, text);
        if (attributes->category)
            fields_set(&fields, FIELD_NVTX_CATEGORY, attributes->category);
        describe_payload(attributes, &fields);
    }
    return act(action, domain, name, &fields);
}

/* Defines the four NVTX functions of one action: for ASCII text, wide text, attributes, and
 * attributes in a domain. */
#define DEFINE_ACTION(name, action, type, give)                           \
    static type name##A(const char *text)                                 \
    {                                                                     \
        give(type) act_on_text(action, text);                             \
    }                                                                     \
    static type name##W(const wchar_t *text)                              \
    {                                                                     \
        give(type) act_on_wide(action, text);                             \
    }                                                                     \
    static type name##Ex(const nvtxEventAttributes_t *attributes)         \
    {                                                                     \
        give(type) act_on_attributes(action, NULL, attributes);           \
    }                                                                     \
    static type Domain##name##Ex(nvtxDomainHandle_t domain,               \
                                 const nvtxEventAttributes_t *attributes) \
    {                                                                     \
        give(type) act_on_attributes(action, domain, attributes);         \
    }

PROBE_HOT static int RangePushA(const char *text);

DEFINE_ACTION(Mark, MARK, void, )
DEFINE_ACTION(RangeStart, START, nvtxRangeId_t, return )
DEFINE_ACTION(RangePush, PUSH, int, return )

static inline void RangeEnd(nvtxRangeId_t id)
{
    if ((id & ~ENDS_CAPTURE) > DROPPED_RANGE)
        recorder_end_now(id & ~ENDS_CAPTURE);
    if (id & ENDS_CAPTURE)
        capture_leave_range();
}

static void DomainRangeEnd(nvtxDomainHandle_t domain, nvtxRangeId_t id)
{
    (void)domain;
    RangeEnd(id);
}

static inline int DomainRangePop(nvtxDomainHandle_t domain)
{
    uint64_t id = 0;
    int level = nvtx_stack_pop(domain, &id);

    if (api_takes_operators() && !domain)
        api_operator_popped(level);
    RangeEnd(id);
    return level;
}

PROBE_HOT static int RangePop(void)
{
    return DomainRangePop(NULL);
}

static void NameOsThreadA(uint32_t thread, const char *name)
{
    if (name)
        recorder_name_thread(thread, name);
}

static void NameOsThreadW(uint32_t thread, const wchar_t *name)
{
    char text[NVTX_TEXT_BYTES];
    NameOsThreadA(thread, narrow(name, text));
}

static nvtxDomainHandle_t DomainCreateA(const char *name)
{
    static struct label_quota quota = {.limit_bytes = DOMAIN_NAMES_BYTES};

    /* An NCCL that is too old for plugins never loads ours. This domain is the only sign of it. */
    if (name && !strcmp(name, "NCCL"))
        nccl_plugin_check_version();
    return (nvtxDomainHandle_t)label_intern(name ? name : "", &quota);
}

static nvtxDomainHandle_t DomainCreateW(const wchar_t *name)
{
    char text[NVTX_TEXT_BYTES];
    return DomainCreateA(narrow(name, text));
}

static nvtxStringHandle_t DomainRegisterStringA(nvtxDomainHandle_t domain, const char *string)
{
    (void)domain;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (nvtxStringHandle_t)nvtx_string_register(string ? string : "");
}

static nvtxStringHandle_t DomainRegisterStringW(nvtxDomainHandle_t domain, const wchar_t *string)
{
    char text[NVTX_TEXT_BYTES];
    return DomainRegisterStringA(domain, narrow(string, text));
}

/* The conditional expression makes the compiler check each function's type against NVTX's. */
#define HOOK(module, name)                                                  \
    {                                                                       \
        NVTX_CB_MODULE_##module, NVTX_CBID_##module##_##name,               \
            (NvtxFunctionPointer)(1 ? (name) : (nvtx##name##_impl_fntype)0) \
    }

static const struct hook {
    NvtxCallbackModule module;
    unsigned slot;
    NvtxFunctionPointer function;
} hooks[] = {
    HOOK(CORE, MarkA),
    HOOK(CORE, MarkW),
    HOOK(CORE, MarkEx),
    HOOK(CORE, RangeStartA),
    HOOK(CORE, RangeStartW),
    HOOK(CORE, RangeStartEx),
    HOOK(CORE, RangeEnd),
    HOOK(CORE, RangePushA),
    HOOK(CORE, RangePushW),
    HOOK(CORE, RangePushEx),
    HOOK(CORE, RangePop),
    HOOK(CORE, NameOsThreadA),
    HOOK(CORE, NameOsThreadW),
    HOOK(CORE2, DomainMarkEx),
    HOOK(CORE2, DomainRangeStartEx),
    HOOK(CORE2, DomainRangeEnd),
    HOOK(CORE2, DomainRangePushEx),
    HOOK(CORE2, DomainRangePop),
    HOOK(CORE2, DomainCreateA),
    HOOK(CORE2, DomainCreateW),
    HOOK(CORE2, DomainRegisterStringA),
    HOOK(CORE2, DomainRegisterStringW),
};

/* Called once by each executable or library that was built with NVTX, since each has its own
 * function tables. */
PROBE_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table)
{
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);

    if (!callbacks || !recorder_wants("nvtx"))
        return 0;
    for (size_t i = 0; i < ARRAY_LEN(hooks); i++) {
        NvtxFunctionTable table = NULL;
        unsigned size = 0;

        if (callbacks->GetModuleFunctionTable(hooks[i].module, &table, &size) &&
            hooks[i].slot < size && table[hooks[i].slot])
            *table[hooks[i].slot] = hooks[i].function;
    }
    return 1;
}

/* The start of nvtxExtModuleInfo_t and its first segment, which older headers lack. */
struct extension {
    uint16_t nvtx_version, size_bytes, module, compatibility;
    size_t segment_count;
    struct {
        size_t id, slot_count;
        intptr_t *slots;
    } * segments;
};

#define PAYLOAD_MODULE 2
#define PAYLOAD_PUSH_SLOT 3
#define PAYLOAD_POP_SLOT 4

static int push_payload(nvtxDomainHandle_t domain, const void *payloads, size_t count)
{
    (void)payloads;
    (void)count;
    return DomainRangePushEx(domain, NULL);
}

static int pop_payload(nvtxDomainHandle_t domain, const void *payloads, size_t count)
{
    (void)payloads;
    (void)count;
    return DomainRangePop(domain);
}

/* Hooks NVTX's payload extension. NCCL ends some ranges with nvtxRangePopPayload, and they would
 * otherwise stay open. */
PROBE_EXPORT int InitializeInjectionNvtxExtension(struct extension *extension)
{
    if (extension->module == PAYLOAD_MODULE && extension->segment_count &&
        extension->segments[0].slot_count > PAYLOAD_POP_SLOT && recorder_wants("nvtx")) {
        extension->segments[0].slots[PAYLOAD_PUSH_SLOT] = (intptr_t)push_payload;
        extension->segments[0].slots[PAYLOAD_POP_SLOT] = (intptr_t)pop_payload;
    }
    return 1;
}
