/* Where CPython keeps what a stack is made of, for each version's usual 64-bit build. The probe is
 * built without Python's headers, and checks a layout before it relies on it (interpreter.h). */
#ifndef AGENT_PROBE_PYTHON_LAYOUT_H
#define AGENT_PROBE_PYTHON_LAYOUT_H

#include <stdint.h>
#include <string.h>

/* Offsets that all versions share. */
#define OBJECT_REFERENCES 0
#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16 /* of a str or a bytes */
#define BYTES_DATA 32
#define STR_STATE 32
#define THREAD_STATE_NEXT 8
#define THREAD_STATE_INTERPRETER 16

/* Each of these covers every offset below in its struct. */
#define THREAD_STATE_BYTES 184
#define CODE_BYTES 144

/* Offsets in bytes. The comments give CPython's names. */
struct python_layout {
    int minor; /* of the version */
    struct {
        uint16_t pthread;   /* thread_id */
        uint16_t frame;     /* frame, cframe or current_frame */
        int16_t in_c_frame; /* cframe->current_frame; -1 if `frame` points at the frame itself */
    } thread;
    struct {
        uint16_t caller;   /* f_back or previous */
        uint16_t code;     /* f_code or f_executable */
        uint16_t position; /* f_lasti, an int; from 3.11 prev_instr or instr_ptr, a pointer */
        uint16_t owner;    /* 0 if every frame runs Python code */
        uint16_t size_bytes;
    } frame;
    struct {
        uint16_t file, name, first_line, line_table;
        uint16_t instructions; /* co_code_adaptive, from 3.11 */
    } code;
    struct {
        uint16_t ascii, other; /* where the characters begin */
    } str;
};

#define FRAME_MAX_BYTES 112

static const struct python_layout python_layouts[] = {
    {8, {176, 24, -1}, {24, 32, 104, 0, 108}, {104, 112, 40, 120, 0}, {48, 72}},
    {9, {176, 24, -1}, {24, 32, 104, 0, 108}, {104, 112, 40, 120, 0}, {48, 72}},
    {10, {176, 24, -1}, {24, 32, 96, 0, 100}, {104, 112, 40, 120, 0}, {48, 72}},
    {11, {152, 56, 8}, {48, 32, 56, 0, 64}, {112, 120, 72, 136, 184}, {48, 72}},
    {12, {136, 56, 0}, {8, 0, 56, 70, 72}, {112, 120, 68, 136, 192}, {40, 56}},
    {13, {152, 72, -1}, {8, 0, 56, 70, 72}, {112, 120, 68, 136, 200}, {40, 56}},
    {14, {152, 72, -1}, {8, 0, 56, 74, 76}, {112, 120, 68, 136, 208}, {40, 56}},
};

/* The interpreter in this process. */
struct python_build {
    const struct python_layout *layout;
    uintptr_t code_type, str_type, bytes_type;
};

/* These take a member out of a copy of a struct. */
static inline uintptr_t layout_pointer(const char *copy, size_t offset)
{
    uintptr_t value;

    memcpy(&value, copy + offset, sizeof(value));
    return value;
}

static inline int32_t layout_int(const char *copy, size_t offset)
{
    int32_t value;

    memcpy(&value, copy + offset, sizeof(value));
    return value;
}

#endif
