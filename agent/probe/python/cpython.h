/* The few functions of CPython that the hooks call. They are looked up in the running interpreter,
 * and objects are opaque, so one build serves every Python from 3.8 on without its headers. The
 * caller must hold the GIL. */
#ifndef AGENT_PROBE_PYTHON_CPYTHON_H
#define AGENT_PROBE_PYTHON_CPYTHON_H

#include <stdbool.h>
#include <stddef.h>

struct py_object;

/* CPython's calling convention (PEP 590). `count` has a flag in its top bit, and `names` is a tuple
 * that names the arguments after those, or NULL. The result is NULL after an exception. */
typedef struct py_object *vectorcall(struct py_object *function, struct py_object *const *args,
                                     size_t count, struct py_object *names);

/* X(result, name, parameters...) */
#define CPYTHON_TABLE(X)                                                                \
    X(int, PyArg_ParseTuple, struct py_object *, const char *, ...)                     \
    X(char *, PyBytes_AsString, struct py_object *)                                     \
    X(struct py_object *, PyDict_GetItem, struct py_object *, struct py_object *)       \
    X(struct py_object *, PyBytes_FromStringAndSize, const char *, ptrdiff_t)           \
    X(void, PyErr_Fetch, struct py_object **, struct py_object **, struct py_object **) \
    X(void, PyErr_Restore, struct py_object *, struct py_object *, struct py_object *)  \
    X(void, PyErr_Clear, void)                                                          \
    X(struct py_object *, PyLong_FromVoidPtr, void *)                                   \
    X(struct py_object *, PyObject_CallFunction, struct py_object *, const char *, ...) \
    X(struct py_object *, PyObject_GetAttr, struct py_object *, struct py_object *)     \
    X(int, PyObject_IsTrue, struct py_object *)                                         \
    X(struct py_object *, PyUnicode_AsEncodedString, struct py_object *, const char *,  \
      const char *)                                                                     \
    X(struct py_object *, PyUnicode_InternFromString, const char *)                     \
    X(void, Py_DecRef, struct py_object *)                                              \
    X(void, Py_IncRef, struct py_object *)

extern struct cpython {
#define X(result, name, ...) result (*name)(__VA_ARGS__);
    CPYTHON_TABLE(X)
#undef X
    vectorcall *run; /* runs the bytecode of any Python function; set by cpython_divert() */
} py;

/* Fills in `py`. False if the interpreter lacks one of the functions. */
bool cpython_load(void);

/* Makes calls of a function that is written in Python go to `hook`, which calls py.run(). The
 * function keeps its identity and its code, so whatever inspects or compiles it sees no change. */
void cpython_divert(struct py_object *function, vectorcall *hook);

/* Returns the positional argument at `index`, or NULL. */
static inline struct py_object *cpython_argument(struct py_object *const *args, size_t count,
                                                 size_t index)
{
    return index < count << 1 >> 1 ? args[index] : NULL;
}

/* Drops the result of a call. False if the call raised an exception. */
static inline bool cpython_succeeded(struct py_object *result)
{
    py.Py_DecRef(result);
    return result;
}

#endif
