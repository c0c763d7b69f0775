#include "agent/probe/python/interpreter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/python/own_memory.h"
#include "base/array.h"

/* How far into their structs the list of threads and a thread's id are searched for. */
#define INTERPRETER_SEARCH_BYTES 16384
#define PTHREAD_SEARCH_BYTES 2048

/* Ends the walk of a list that a torn read has made circular. */
#define MAX_THREADS_WALKED 4096

/* A frame with this owner or a higher one only marks a call from C. */
#define FIRST_C_OWNER 3

/* From 3.14, the low bits of a frame's reference to its code are tags. */
#define REFERENCE_TAGS ((uintptr_t)3)

static struct {
    struct python_build build;
    uintptr_t interpreter;
    uintptr_t first_thread; /* the address of the head of its list of threads */
    size_t id_offset;       /* of the kernel's thread id in libc's thread struct */
} python;

struct frame_position {
    uintptr_t code;
    int64_t offset_bytes;
};

bool interpreter_is_present(void)
{
    int (*is_initialized)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "Py_IsInitialized");

    /* The job must not find our failed look-up in its own dlerror(). */
    if (!is_initialized)
        dlerror();
    return is_initialized && is_initialized();
}

static const struct python_layout *find_layout(void)
{
    const char *(*get_version)(void) = (const char *(*)(void))dlsym(RTLD_DEFAULT, "Py_GetVersion");
    const char *version = get_version && sizeof(void *) == 8 ? get_version() : "";
    char prefix[16];

    for (size_t i = 0; i < ARRAY_LEN(python_layouts); i++) {
        int size = snprintf(prefix, sizeof(prefix), "3.%d.", python_layouts[i].minor);

        if (!strncmp(version, prefix, (size_t)size))
            return &python_layouts[i];
    }
    return NULL;
}

/* Returns the address of the first member of a struct that has this value, or 0. */
static uintptr_t find_member(uintptr_t start, size_t search_bytes, uint64_t value, size_t size)
{
    own_memory_drop_cache();
    for (uintptr_t at = start; at < start + search_bytes; at += size) {
        uint64_t found = 0;

        if (own_memory_read_cached(at, &found, size) && found == value)
            return at;
    }
    return 0;
}

/* Finds the two members whose places depend on more than Python's version. The functions that this
 * calls only load a pointer, and need no lock. */
static bool calibrate(void)
{
    void *(*get_main)(void) = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyInterpreterState_Main");
    void *(*get_head)(void *) =
        (void *(*)(void *))dlsym(RTLD_DEFAULT, "PyInterpreterState_ThreadHead");
    void *interpreter = get_main && get_head ? get_main() : NULL;
    uintptr_t self = (uintptr_t)pthread_self();
    uintptr_t id = find_member(self, PTHREAD_SEARCH_BYTES, (uint64_t)syscall(SYS_gettid), 4);

    if (!interpreter || !id)
        return false;
    python.id_offset = id - self;
    python.interpreter = (uintptr_t)interpreter;
    python.first_thread = find_member(python.interpreter, INTERPRETER_SEARCH_BYTES,
                                      (uintptr_t)get_head(interpreter), sizeof(void *));
    return python.first_thread;
}

static bool read_thread_state(uintptr_t state, char copy[THREAD_STATE_BYTES])
{
    return own_memory_read(state, copy, THREAD_STATE_BYTES) &&
           layout_pointer(copy, THREAD_STATE_INTERPRETER) == python.interpreter;
}

bool interpreter_list_threads(struct python_thread *threads, size_t room, size_t *count)
{
    char copy[THREAD_STATE_BYTES];
    uintptr_t state;
    size_t seen = 0;

    if (!own_memory_read(python.first_thread, &state, sizeof(state)))
        return false;
    for (; state && seen < MAX_THREADS_WALKED && read_thread_state(state, copy); seen++) {
        threads[MIN(seen, room - 1)] = (struct python_thread){
            state, layout_pointer(copy, python.build.layout->thread.pthread)};
        state = layout_pointer(copy, THREAD_STATE_NEXT);
    }
    *count = MIN(seen, room);
    return !state;
}

uint32_t interpreter_thread_id(const struct python_thread *thread)
{
    int32_t id;

    return own_memory_read(thread->pthread + python.id_offset, &id, sizeof(id)) && id > 0
               ? (uint32_t)id
               : 0;
}

static bool read_innermost_frame(uintptr_t state, uintptr_t *frame)
{
    const struct python_layout *layout = python.build.layout;
    char copy[THREAD_STATE_BYTES];

    if (!read_thread_state(state, copy))
        return false;
    *frame = layout_pointer(copy, layout->thread.frame);
    return layout->thread.in_c_frame < 0 ||
           own_memory_read(*frame + (size_t)layout->thread.in_c_frame, frame, sizeof(*frame));
}

static struct frame_position position_of(const char *frame)
{
    const struct python_layout *layout = python.build.layout;
    uintptr_t code = layout_pointer(frame, layout->frame.code) & ~REFERENCE_TAGS;
    int64_t offset = layout_int(frame, layout->frame.position);

    if (layout->code.instructions)
        offset = (int64_t)(layout_pointer(frame, layout->frame.position) - code -
                           layout->code.instructions);
    else if (layout->minor == 10)
        offset *= 2;
    return (struct frame_position){code, offset};
}

/* Copies only the positions, so that the thread has little time to move. Returns their number, or
 * -1. */
static int walk_frames(uintptr_t state, struct frame_position positions[PYTHON_STACK_MAX_FRAMES])
{
    const struct python_layout *layout = python.build.layout;
    char copy[FRAME_MAX_BYTES];
    uintptr_t frame;
    int count = 0;

    own_memory_drop_cache();
    if (!read_innermost_frame(state, &frame))
        return -1;
    for (int walked = 0; frame && count < PYTHON_STACK_MAX_FRAMES; walked++) {
        if (walked > 4 * PYTHON_STACK_MAX_FRAMES ||
            !own_memory_read_cached(frame, copy, layout->frame.size_bytes))
            return -1;
        if (!layout->frame.owner || (uint8_t)copy[layout->frame.owner] < FIRST_C_OWNER)
            positions[count++] = position_of(copy);
        frame = layout_pointer(copy, layout->frame.caller);
    }
    return count;
}

bool interpreter_read_stack(const struct python_thread *thread, struct python_stack *out)
{
    struct frame_position positions[PYTHON_STACK_MAX_FRAMES];
    int count = walk_frames(thread->state, positions);

    out->count = 0;
    for (int i = 0; i < count; i++) {
        struct source_line *frame = &out->frames[out->count];

        if (!source_line_find(&python.build, positions[i].code, positions[i].offset_bytes, frame))
            return false;
        out->count += !frame->is_hidden;
    }
    return count >= 0;
}

/* The calling thread's stack stands still, so all of it must be readable. */
static bool check_own_stack(const char *function, int line)
{
    void *(*get_own)(void) = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    uintptr_t state = get_own ? (uintptr_t)get_own() : 0;
    struct frame_position positions[PYTHON_STACK_MAX_FRAMES];
    struct source_line frame = {0};
    char copy[THREAD_STATE_BYTES];

    /* A thread that Python does not know has nothing to check. */
    if (!state)
        return !function;
    int count = walk_frames(state, positions);

    if (count < 0 || !read_thread_state(state, copy) ||
        layout_pointer(copy, python.build.layout->thread.pthread) != (uintptr_t)pthread_self())
        return false;
    while (count--) {
        if (!source_line_find(&python.build, positions[count].code, positions[count].offset_bytes,
                              &frame))
            return false;
    }
    return !function || (frame.line == line && !strcmp(frame.function, function));
}

bool interpreter_attach(const char *function, int line)
{
    python.build = (struct python_build){
        .layout = find_layout(),
        .code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type"),
        .str_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyUnicode_Type"),
        .bytes_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyBytes_Type"),
    };
    return python.build.layout && calibrate() && check_own_stack(function, line);
}
