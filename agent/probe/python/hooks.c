/* The hot path of --pytorch: hooks on module calls, backward passes, optimizers and
 * record_function. Each is entered in place of PyTorch's function (cpython_divert), records a range
 * around it, and calls into Python only for what is rare. An exception from such a call is one of
 * the job's own, as from a signal handler, and is passed on. The GIL is held throughout. */
#include "agent/probe/python/hooks.h"

#include <string.h>

#include "agent/probe/api/api.h"
#include "agent/probe/capture.h"
#include "agent/probe/python/hook_operators.h"
#include "agent/probe/python/hook_steps.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"

#define HOOK_PARAMETERS \
    struct py_object *function, struct py_object *const *args, size_t count, struct py_object *names
#define RUN(callee) py.run(callee, args, count, names)

/* The Python objects that prepare() in the hooks' training.py hands to the probe. */
static struct {
    struct py_object *descriptions, *describe, *measure_batch, *on_training, *is_grad_enabled;
    struct py_object *name_attribute;
} python;

static struct {
    bool is_loader_worker, has_begun;
    _Atomic int backwards; /* in any thread, since autograd has threads of its own */
    const void *optimizer; /* the one that is stepping */
    pthread_t stepping;    /* the thread of the last step; at first the main one */
    pthread_t compiling;   /* the thread in which torch.compile runs, or 0 */
    atomic_bool
        is_inferring;     /* some thread is in the forward pass of a step without an optimizer */
    pthread_mutex_t lock; /* for `labels`, in a Python without a GIL */
    struct map labels;    /* the range of each open record_function */
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* How many module calls the thread is inside, and whether it is making a batch. */
static PROBE_THREAD_LOCAL int depth;
static PROBE_THREAD_LOCAL bool is_fetching;

/* The name and arguments of a module's range, either of which may be NULL. It is cached as a bytes
 * object in python.descriptions, under the module's address. */
struct description {
    struct label *name, *arguments;
    bool has_parameters;
};

/* torch.compile calls modules on fake tensors, and those calls must not be recorded. */
static bool is_compiling(void)
{
    return process.compiling && pthread_equal(process.compiling, pthread_self());
}

static bool is_muted(void)
{
    return process.is_loader_worker || recorder_is_off() || is_compiling();
}

/* Until now the process may have been a launcher, which imports PyTorch too and is no rank. */
static bool begin_training(void)
{
    if (process.has_begun)
        return true;
    process.has_begun = true;
    return cpython_succeeded(py.PyObject_CallFunction(python.on_training, NULL));
}

static bool is_grad_enabled(void)
{
    struct py_object *result = py.PyObject_CallFunction(python.is_grad_enabled, NULL);
    bool is_enabled = result && py.PyObject_IsTrue(result);

    if (!cpython_succeeded(result))
        py.PyErr_Clear();
    return is_enabled;
}

/* Whether this is the training thread, outside a backward pass. A thread that prefetches batches
 * runs ahead of the steps, and so must not begin one. */
static bool is_stepping(void)
{
    return hook_steps_are_training() && !process.backwards &&
           pthread_equal(process.stepping, pthread_self());
}

bool hooks_is_background_thread(void)
{
    static PROBE_THREAD_LOCAL bool was_background;

    if (depth || pthread_equal(process.stepping, pthread_self()))
        return false;
    /* A thread that is seen only during backward passes is one of autograd's. */
    was_background |= !process.backwards;
    return was_background;
}

/* A batch is asked for, or a forward pass begins. */
static bool on_work(bool is_in_step)
{
    if (process.optimizer)
        return true;
    if (is_in_step)
        hook_steps_on_work();
    return hook_operators_follow(is_in_step);
}

/* Returns a struct description as bytes. `members` is as for clustertrace_probe_begin_with(). */
PROBE_EXPORT struct py_object *
clustertrace_probe_describe_module(const char *name, const char *members, int has_parameters)
{
    struct description module = {recorder_intern(name), api_intern_arguments(members),
                                 has_parameters};

    return py.PyBytes_FromStringAndSize((const char *)&module, sizeof(module));
}

/* False after an exception. The description is empty if the module cannot be described. */
static bool describe(struct py_object *module, struct description *found)
{
    struct py_object *key = py.PyLong_FromVoidPtr(module), *made = NULL;

    if (!key)
        return false;
    struct py_object *known = py.PyDict_GetItem(python.descriptions, key);

    py.Py_DecRef(key);
    if (!known && !(made = py.run(python.describe, &module, 1, NULL)))
        return false;
    const char *bytes = py.PyBytes_AsString(known ? known : made);

    *found = (struct description){0};
    if (bytes)
        memcpy(found, bytes, sizeof(*found));
    else
        py.PyErr_Clear();
    py.Py_DecRef(made);
    return true;
}

static uint64_t begin_module(const struct description *module)
{
    struct fields fields;

    if (!module->name || !capture_may_be_on())
        return 0;
    fields.present = 0;
    recorder_set_name(&fields, FIELD_ARGS, module->arguments);
    return recorder_begin(CATEGORY_USER_ANNOTATION, module->name, clock_now_ns(), &fields);
}

static struct py_object *run_module(const struct description *module, HOOK_PARAMETERS)
{
    uint64_t range = begin_module(module);

    depth++;
    struct py_object *result = RUN(function);

    depth--;
    recorder_end_now(range);
    return result;
}

/* Sets the fields that describe one micro-batch. False after an exception. */
static bool measure_batch(struct fields *fields, struct py_object *const *args, size_t count,
                          struct py_object *names)
{
    int64_t microbatch = hook_steps_count_microbatch(args[0]);
    long long samples = 0, tokens = 0;

    if (microbatch < 0 || !capture_may_be_on())
        return true;
    struct py_object *sizes = RUN(python.measure_batch);

    if (sizes && !py.PyArg_ParseTuple(sizes, "LL", &samples, &tokens))
        py.PyErr_Clear();
    hook_steps_add_batch(samples, tokens);
    fields_set(fields, FIELD_MICROBATCH, microbatch);
    api_set_batch(fields, &(struct step_batch){.samples = samples, .tokens = tokens});
    return cpython_succeeded(sizes);
}

static struct py_object *run_forward(const struct description *module, bool is_in_step,
                                     HOOK_PARAMETERS)
{
    struct fields fields;

    fields.present = 0;
    if (is_in_step && !measure_batch(&fields, args, count, names))
        return NULL;
    uint64_t range = api_begin_named("forward", &fields);
    struct py_object *result = run_module(module, function, args, count, names);

    clustertrace_probe_end(range);
    return result;
}

/* Returns the result of a call, or NULL if switching the operators off after it raised. */
static struct py_object *end_step(struct py_object *result)
{
    if (!result || hook_operators_end_step())
        return result;
    py.Py_DecRef(result);
    return NULL;
}

static struct py_object *run_inference(const struct description *module, HOOK_PARAMETERS)
{
    bool is_step = hook_steps_on_inference(module->has_parameters);

    if (is_step)
        process.stepping = pthread_self();
    if (is_step && !hook_operators_follow(true))
        return NULL;
    struct py_object *result = run_forward(module, is_step, function, args, count, names);

    if (!is_step)
        return result;
    result = end_step(result);
    hook_steps_on_inference_done();
    return result;
}

PROBE_APART static struct py_object *run_outermost(const struct description *module,
                                                   HOOK_PARAMETERS)
{
    if (!begin_training())
        return NULL;
    if (!hook_steps_are_training() && !is_fetching &&
        !atomic_exchange(&process.is_inferring, true)) {
        struct py_object *result = run_inference(module, function, args, count, names);

        atomic_store(&process.is_inferring, false);
        return result;
    }
    bool is_ours = is_stepping() && !is_fetching, is_in_step = is_ours && is_grad_enabled();

    if (is_ours && !on_work(is_in_step))
        return NULL;
    return run_forward(module, is_in_step && module->has_parameters, function, args, count, names);
}

PROBE_HOT static struct py_object *call_module(HOOK_PARAMETERS)
{
    bool is_inner = depth || process.backwards;
    struct description module;

    if ((is_inner && !capture_may_be_on()) || is_muted() || !cpython_argument(args, count, 0))
        return RUN(function);
    if (!describe(args[0], &module))
        return NULL;
    if (is_inner)
        return run_module(&module, function, args, count, names);
    return run_outermost(&module, function, args, count, names);
}

static struct py_object *call_backward(HOOK_PARAMETERS)
{
    if (is_muted())
        return RUN(function);
    if (!begin_training())
        return NULL;
    bool is_outermost = !process.backwards && !process.optimizer;

    if (is_outermost) {
        process.stepping = pthread_self();
        hook_steps_on_backward();
    }
    /* A compiled step calls no module, so this may be the first that is seen of it. */
    if (is_outermost && hook_steps_is_confirmed() && !hook_operators_follow(true))
        return NULL;
    process.backwards++;
    uint64_t range = clustertrace_probe_begin("backward");
    struct py_object *result = RUN(function);

    clustertrace_probe_end(range);
    process.backwards--;
    hook_steps_on_inference_done();
    return result;
}

static struct py_object *run_optimizer(const void *optimizer, HOOK_PARAMETERS)
{
    if (!optimizer || is_muted())
        return RUN(function);
    if (process.optimizer) {
        /* An optimizer that another one calls does not end a step. */
        if (optimizer != process.optimizer)
            clustertrace_probe_remove_optimizer(optimizer);
        return RUN(function);
    }
    if (!begin_training())
        return NULL;
    hook_steps_on_optimizer(optimizer);
    if (is_stepping() && !hook_operators_follow(true))
        return NULL;
    process.optimizer = optimizer;
    uint64_t range = clustertrace_probe_begin("optimizer");
    struct py_object *result = RUN(function);

    clustertrace_probe_end(range);
    process.optimizer = NULL;
    if (hook_steps_ends_with(optimizer))
        result = end_step(result);
    hook_steps_on_optimizer_done(optimizer);
    return result;
}

static struct py_object *call_optimizer(HOOK_PARAMETERS)
{
    return run_optimizer(cpython_argument(args, count, 0), function, args, count, names);
}

/* A step counts even if the scaler skips its update, as the script's own count does. */
static struct py_object *call_scaler(HOOK_PARAMETERS)
{
    return run_optimizer(cpython_argument(args, count, 1), function, args, count, names);
}

static void begin_label(struct py_object *label)
{
    struct py_object *name = py.PyObject_GetAttr(label, python.name_attribute);
    struct py_object *bytes =
        name ? py.PyUnicode_AsEncodedString(name, NULL, "backslashreplace") : NULL;
    const char *text = bytes ? py.PyBytes_AsString(bytes) : NULL;
    uint64_t range = 0;

    if (!text)
        py.PyErr_Clear();
    /* The profiler's steps would be a second set, and only for as long as the script profiles. */
    else if (text_after(text, "ProfilerStep#") && hook_steps_are_training())
        api_operator_expect_echo(text);
    else
        range = clustertrace_probe_begin(text);
    py.Py_DecRef(bytes);
    py.Py_DecRef(name);
    if (!range)
        return;
    pthread_mutex_lock(&process.lock);
    struct map_slot *slot = map_insert(&process.labels, (uintptr_t)label);

    if (slot)
        slot->number = range;
    pthread_mutex_unlock(&process.lock);
}

static struct py_object *enter_label(HOOK_PARAMETERS)
{
    if (cpython_argument(args, count, 0) && !is_compiling() && !recorder_is_off())
        begin_label(args[0]);
    return RUN(function);
}

static struct py_object *exit_label(HOOK_PARAMETERS)
{
    struct py_object *result = RUN(function);

    if (!process.labels.count)
        return result;
    pthread_mutex_lock(&process.lock);
    struct map_slot *slot = map_find(&process.labels, (uintptr_t)cpython_argument(args, count, 0));
    uint64_t range = slot ? slot->number : 0;

    if (slot)
        map_remove(&process.labels, slot);
    pthread_mutex_unlock(&process.lock);
    clustertrace_probe_end(range);
    return result;
}

/* A loader's __iter__, which starts an epoch's workers. */
static struct py_object *begin_epoch(HOOK_PARAMETERS)
{
    if (is_muted())
        return RUN(function);
    if (!begin_training() || (is_stepping() && !depth && !on_work(is_grad_enabled())))
        return NULL;
    uint64_t range = clustertrace_probe_begin("DataLoader.__iter__");
    struct py_object *result = RUN(function);

    clustertrace_probe_end(range);
    return result;
}

/* A loader's __next__. PyTorch's own record_function covers the wait. */
static struct py_object *fetch_batch(HOOK_PARAMETERS)
{
    bool was_fetching = is_fetching, is_ours = is_stepping() && !depth && !is_muted();

    if (is_ours && !on_work(is_grad_enabled()))
        return NULL;
    is_fetching = true;
    struct py_object *result = RUN(function);

    is_fetching = was_fetching;
    if (!result && is_ours) {
        struct py_object *type, *value, *traceback;

        hook_steps_on_no_batch();
        py.PyErr_Fetch(&type, &value, &traceback);
        if (hook_steps_is_confirmed() || hook_operators_end_step())
            py.PyErr_Restore(type, value, traceback);
    }
    return result;
}

/* Returns 0 if this interpreter cannot be hooked. Call it first, on the main thread's behalf. */
PROBE_EXPORT int
clustertrace_probe_prepare_hooks(struct py_object *descriptions, struct py_object *describe_module,
                                 struct py_object *measure, struct py_object *on_training,
                                 struct py_object *grad_is_enabled, pthread_t main_thread)
{
    if (!cpython_load())
        return 0;
    py.Py_IncRef(python.descriptions = descriptions);
    py.Py_IncRef(python.describe = describe_module);
    py.Py_IncRef(python.measure_batch = measure);
    py.Py_IncRef(python.on_training = on_training);
    py.Py_IncRef(python.is_grad_enabled = grad_is_enabled);
    python.name_attribute = py.PyUnicode_InternFromString("name");
    process.stepping = main_thread;
    return python.name_attribute != NULL;
}

/* Diverts a function that is written in Python to the hook of this name. Returns 0 on failure. */
PROBE_EXPORT int clustertrace_probe_hook(struct py_object *function, const char *name)
{
    static const struct {
        const char *name;
        vectorcall *hook;
    } hooks[] = {
        {"module", call_module},      {"backward", call_backward},  {"optimizer", call_optimizer},
        {"scaler", call_scaler},      {"enter label", enter_label}, {"exit label", exit_label},
        {"begin epoch", begin_epoch}, {"fetch batch", fetch_batch},
    };

    for (size_t i = 0; i < ARRAY_LEN(hooks) && python.name_attribute; i++) {
        if (!strcmp(name, hooks[i].name)) {
            cpython_divert(function, hooks[i].hook);
            return 1;
        }
    }
    return 0;
}

PROBE_EXPORT void clustertrace_probe_become_loader_worker(void)
{
    process.is_loader_worker = true;
}

/* Reports that torch.compile starts or stops working in the calling thread. */
PROBE_EXPORT void clustertrace_probe_set_compiling(int is_compiling)
{
    process.compiling = is_compiling ? pthread_self() : 0;
}

/* Whether any thread is in a backward pass. */
PROBE_EXPORT int clustertrace_probe_is_in_backward(void)
{
    return process.backwards > 0;
}
