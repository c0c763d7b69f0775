#include "analysis/memory/allocations.h"

#include <stdio.h>

#include "base/hash.h"
#include "base/text.h"
#include "merge/read/common/args.h"

/* Larger sizes are treated as damage, which keeps sums from overflowing. */
#define MAX_BYTES (INT64_C(1) << 50)

/* From c10::DeviceType. */
#define TORCH_CPU 0
#define TORCH_CUDA 1
#define TORCH_HIP 6

/* From Nsight Systems' ENUM_CUDA_MEM_KIND and ENUM_CUDA_DEV_MEM_EVENT_OPER. */
#define NSYS_FIRST_DEVICE_KIND 2
#define NSYS_ALLOCATION 0

static int64_t size_in(const struct json_value *value)
{
    int64_t bytes = json_number_or(value, UNKNOWN);
    return bytes > -MAX_BYTES && bytes < MAX_BYTES ? bytes : UNKNOWN;
}

/* Hashes an address, which may be text or a number of any size. Only equality matters. */
static int64_t address_in(const struct json_value *value)
{
    return value ? (int64_t)hash_bytes(value->text, value->size) : 0;
}

static void name_gpu(struct memory_change *change, int64_t number)
{
    snprintf(change->device, sizeof(change->device), "GPU %lld", (long long)number);
}

/* Names the device from text such as "Place(gpu:0)" or "GPU_0_bfc". Any other allocator keeps its
 * own name. */
static void name_device(struct memory_change *change, const char *place)
{
    const char *gpu = strcasestr(place, "gpu");
    const char *digits = gpu ? gpu + 3 + strspn(gpu + 3, ":_") : "";
    int64_t number = text_take_number(&digits);

    if (number >= 0)
        name_gpu(change, number);
    else if (!strcmp(place, "cpu") || !strcmp(place, "Place(cpu)") || text_after(place, "cpu:"))
        text_copy(change->device, sizeof(change->device), "CPU");
    else
        text_copy(change->device, sizeof(change->device), *place ? place : "unknown");
}

static void read_ours(const struct trace *trace, const struct event *event,
                      struct memory_change *change)
{
    bool frees = !strcmp(trace_name(trace, event->name), "free");

    change->source = MEMORY_CUDA;
    change->bytes = frees ? -event_bytes(event) : event_bytes(event);
    change->address = (int64_t)hash_pair((uint64_t)fields_get(&event->fields, FIELD_ADDRESS, 0),
                                         (uint64_t)fields_get(&event->fields, FIELD_PROCESS, 0));
    name_gpu(change, fields_get(&event->fields, FIELD_DEVICE, 0));
}

static void read_pytorch(const struct json_value *args, struct memory_change *change)
{
    int64_t type = json_number_or(json_member(args, "Device Type"), TORCH_CPU);
    int64_t number = json_number_or(json_member(args, "Device Id"), 0);

    change->bytes = size_in(json_member(args, "Bytes"));
    change->total_bytes = size_in(json_member(args, "Total Allocated"));
    change->reserved_bytes = size_in(json_member(args, "Total Reserved"));
    change->address = address_in(json_member(args, "Addr"));
    change->number = json_number_or(json_member(args, "Ev Idx"), 0);
    if (type == TORCH_CPU)
        name_device(change, "cpu");
    else if (type == TORCH_CUDA || type == TORCH_HIP)
        name_gpu(change, number);
    else
        snprintf(change->device, sizeof(change->device), "device %lld of type %lld",
                 (long long)number, (long long)type);
}

static void read_paddle(const struct json_value *args, struct memory_change *change)
{
    const struct json_value *place = json_member(args, "place");
    char text[sizeof(change->device)] = "";

    if (place)
        snprintf(text, sizeof(text), "%.*s", (int)MIN(place->size, sizeof(text)), place->text);
    name_device(change, text);
    change->bytes = size_in(json_member(args, "increase_bytes"));
    change->total_bytes = size_in(json_member(args, "current_allocated"));
    change->reserved_bytes = size_in(json_member(args, "current_reserved"));
    change->address = address_in(json_member(args, "addr"));
}

static void read_allocator(const struct event *event, const struct slices *slices,
                           const struct json_value *args, struct memory_change *change)
{
    (json_member(args, "increase_bytes") ? read_paddle : read_pytorch)(args, change);
    change->source = change->total_bytes == UNKNOWN ? MEMORY_ALLOCATOR_CHANGES : MEMORY_ALLOCATOR;
    /* Paddle's "Reserved" events only grow or shrink its pool; no tensor holds that memory. */
    if (text_after(trace_category_name(slices->trace, event->category), "Reserved"))
        change->bytes = 0;
}

/* TensorFlow names a counter after its allocator, and Paddle names it "memory usage on
 * TRAINER:PLACE". */
static void read_counter(const char *name, const struct json_value *args,
                         struct memory_change *change)
{
    const char *place = text_after(name, "memory usage on ") ? strchr(name, ':') : NULL;

    name_device(change, place ? place + 1 : name);
    change->source = MEMORY_COUNTER;
    change->total_bytes = size_in(json_first(args));
    change->bytes = change->total_bytes == UNKNOWN ? UNKNOWN : 0;
}

static void read_nsys(const struct json_value *args, struct memory_change *change)
{
    int64_t kind = json_number_or(json_member(args, "memKind"), NSYS_FIRST_DEVICE_KIND);

    change->source = MEMORY_CUDA;
    change->bytes = size_in(json_member(args, "bytes" ARGS_RENAMED));
    change->address = address_in(json_member(args, "address" ARGS_RENAMED));
    if (change->bytes != UNKNOWN &&
        json_number_or(json_member(args, "memoryOperationType"), 0) != NSYS_ALLOCATION)
        change->bytes = -change->bytes;
    if (kind < NSYS_FIRST_DEVICE_KIND)
        name_device(change, "cpu");
    else
        name_gpu(change, json_number_or(json_member(args, "deviceId"), 0));
}

bool memory_change_read(struct slices *slices, const struct event *event,
                        struct memory_change *change)
{
    if (event->shape != SHAPE_MARK && event->shape != SHAPE_COUNTER)
        return false;
    const char *name = trace_name(slices->trace, event->name);
    const char *category = trace_category_name(slices->trace, event->category);

    *change = (struct memory_change){.total_bytes = UNKNOWN, .reserved_bytes = UNKNOWN};
    if (event->category == CATEGORY_GPU_MEMORY)
        read_ours(slices->trace, event, change);
    else if (event->shape == SHAPE_COUNTER && !strcmp(category, "Memory"))
        read_counter(name, slices_args(slices, event), change);
    else if (!strcmp(name, "[memory]"))
        read_allocator(event, slices, slices_args(slices, event), change);
    else if (!strcmp(category, "cuda_gpu_memory_usage_events"))
        read_nsys(slices_args(slices, event), change);
    else
        return false;
    return change->bytes != UNKNOWN;
}
