/* Starts CUDA, unless its argument is "later", and then does what each line of its input says. It
 * answers each with one line. tests/support/gpu_job.py drives it. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/profiler.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define KIND(name) CUPTI_ACTIVITY_KIND_##name
#define LAUNCH CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000
#define WORK_NS 1000

static char *rest; /* of the line */

/* Records that are made at one time, and given to CUPTI at another. */
static ARRAY(union standin_record) staged;

static struct {
    pthread_t thread;
    atomic_bool goes_on;
    int64_t period_ns, lag_ns;
} busy;

static const char *word(void)
{
    const char *text = strsep(&rest, " \n");

    rule(text && *text, "a line of the script is too short");
    return text;
}

static const char *lasting_word(void)
{
    static ARRAY(char *) words;

    rule(ARRAY_PUSH(words, strdup(word())), "out of memory");
    return words.items[words.count - 1];
}

static int64_t number(void)
{
    return strtoll(word(), NULL, 10);
}

static bool has_more(void)
{
    return rest && *rest;
}

/* The start of a time that has just passed. */
static uint64_t take_time(void)
{
    uint64_t start_ns = standin_tool()->now_ns();

    while (start_ns && standin_tool()->now_ns() <= start_ns + WORK_NS)
        continue;
    return start_ns;
}

static union standin_record kernel_of(const char *name, uint32_t correlation, uint64_t start_ns)
{
    return (union standin_record){.kernel = {.kind = KIND(CONCURRENT_KERNEL),
                                             .name = name,
                                             .start = start_ns,
                                             .end = start_ns + WORK_NS,
                                             .correlationId = correlation,
                                             .contextId = 1,
                                             .streamId = 7}};
}

static union standin_record call_of(CUpti_ActivityKind kind, CUpti_CallbackId id,
                                    uint32_t correlation)
{
    uint64_t start_ns = take_time();

    return (union standin_record){.call = {.kind = kind,
                                           .cbid = id,
                                           .start = start_ns,
                                           .end = start_ns + WORK_NS,
                                           .threadId = (uint32_t)getpid(),
                                           .correlationId = correlation}};
}

static void submit(union standin_record record)
{
    standin_tool()->submit(&record);
}

/* Submits the kernel before its call, as CUPTI does. With a lag below 0 it runs until "finish". */
static union standin_record launch(const char *name, int64_t lag_ns)
{
    union standin_record call = call_of(KIND(RUNTIME), LAUNCH, standin_correlation());
    union standin_record kernel =
        kernel_of(name, call.call.correlationId, take_time() + MAX(lag_ns, 0));

    if (lag_ns < 0)
        kernel.kernel.end = 0;
    submit(kernel);
    submit(call);
    return kernel;
}

/* NAME COUNT LAG_MS. A name with # in it gets each kernel's number. */
static void do_launch(void)
{
    const char *name = lasting_word();
    int64_t count = number(), lag_ns = number() * NS_PER_MS;
    char numbered[16384];

    for (int64_t i = 0; i < count; i++) {
        snprintf(numbered, sizeof(numbered), "%s%lld", name, (long long)i);
        launch(strchr(name, '#') ? numbered : name, lag_ns);
    }
}

/* Lists each kernel's id and start in busy.txt. */
static void *keep_busy(void *unused)
{
    FILE *list = fopen("busy.txt", "w");

    (void)unused;
    rule(list, "cannot write busy.txt");
    for (; busy.goes_on; clock_sleep_ns(busy.period_ns)) {
        union standin_record record = launch("busy", busy.lag_ns);

        fprintf(list, "%u %llu\n", record.kernel.correlationId,
                (unsigned long long)record.kernel.start);
    }
    fclose(list);
    clock_sleep_ns(busy.lag_ns + NS_PER_MS);
    return NULL;
}

/* PERIOD_MS LAG_MS. A thread launches until "rest", and the GPU is always behind it. */
static void do_busy(void)
{
    busy.period_ns = number() * NS_PER_MS;
    busy.lag_ns = number() * NS_PER_MS;
    busy.goes_on = true;
    rule(pthread_create(&busy.thread, NULL, keep_busy, NULL) == 0, "no thread");
}

static void do_rest(void)
{
    busy.goes_on = false;
    pthread_join(busy.thread, NULL);
}

static void stage(union standin_record record)
{
    printf("%zu", staged.count);
    rule(ARRAY_PUSH(staged, record), "out of memory");
}

/* CORRELATION. Answers with the staged record's number, as the next does. */
static void do_stage_call(void)
{
    stage(call_of(KIND(RUNTIME), LAUNCH, (uint32_t)number()));
}

/* CORRELATION NAME */
static void do_stage_kernel(void)
{
    uint32_t correlation = (uint32_t)number();

    stage(kernel_of(lasting_word(), correlation, take_time()));
}

/* RECORD... Hands them over as one buffer. */
static void do_deliver(void)
{
    ARRAY(union standin_record) records = {0};

    while (has_more())
        rule(ARRAY_PUSH(records, staged.items[number()]), "out of memory");
    standin_tool()->deliver_now(records.items, records.count);
    free(records.items);
}

/* RECORD. Puts it into this thread's buffer. */
static void do_submit(void)
{
    submit(staged.items[number()]);
}

/* CORRELATION NAME COUNT. Hands over so many kernels of one launch, without its call. */
static void do_deliver_kernels(void)
{
    uint32_t correlation = (uint32_t)number();
    const char *name = word();
    static union standin_record records[1000];

    for (int64_t left = number(); left > 0; left -= ARRAY_LEN(records)) {
        for (size_t i = 0; i < ARRAY_LEN(records); i++)
            records[i] = kernel_of(name, correlation, take_time());
        standin_tool()->deliver_now(records, MIN((size_t)left, ARRAY_LEN(records)));
    }
}

/* Each of the runtime's and the driver's calls, once. Answers with how many CUPTI had to record. */
static void do_every_call(void)
{
    static const CUpti_ActivityKind kinds[] = {KIND(RUNTIME), KIND(DRIVER)};
    static const CUpti_CallbackId ends[] = {CUPTI_RUNTIME_TRACE_CBID_SIZE,
                                            CUPTI_DRIVER_TRACE_CBID_SIZE};
    size_t wanted = 0;

    for (size_t layer = 0; layer < ARRAY_LEN(kinds); layer++) {
        for (CUpti_CallbackId id = 1; id < ends[layer]; id++) {
            union standin_record call = call_of(kinds[layer], id, standin_correlation());

            wanted += standin_tool()->is_wanted(&call);
            if (layer == 0 && id == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020)
                continue;
            submit(call);
        }
    }
    printf("%zu", wanted);
}

/* A replay of two kernels. */
static void do_graph(void)
{
    union standin_record call = call_of(
        KIND(RUNTIME), CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, standin_correlation());
    uint64_t start_ns = take_time(), second_ns = take_time();
    CUpti_ActivityGraphTrace whole = {.kind = KIND(GRAPH_TRACE),
                                      .correlationId = call.call.correlationId,
                                      .start = start_ns,
                                      .end = second_ns + WORK_NS,
                                      .graphId = 5,
                                      .contextId = 1,
                                      .streamId = 7};

    for (int node = 1; node <= 2; node++) {
        union standin_record kernel =
            kernel_of("node", whole.correlationId, node == 1 ? start_ns : second_ns);

        kernel.kernel.graphId = whole.graphId;
        kernel.kernel.graphNodeId = node;
        submit(kernel);
    }
    submit((union standin_record){.graph = whole});
    submit(call);
}

static void do_untimed(void)
{
    union standin_record kernel = kernel_of("untimed", standin_correlation(), 0);

    kernel.kernel.end = 0;
    submit(kernel);
}

/* Answers with what CUPTI now makes records of. */
static void do_kinds(void)
{
#define UNIFIED(name)                                                    \
    .unified = {                                                         \
        .kind = KIND(UNIFIED_MEMORY_COUNTER),                            \
        .counterKind = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name \
    }
    static const struct {
        const char *name;
        union standin_record record;
    } examples[] = {
        {"kernels", {.kind = KIND(CONCURRENT_KERNEL)}},
        {"copies", {.kind = KIND(MEMCPY)}},
        {"peer_copies", {.kind = KIND(MEMCPY2)}},
        {"memsets", {.kind = KIND(MEMSET)}},
        {"runtime", {.call = {.kind = KIND(RUNTIME), .cbid = LAUNCH}}},
        {"driver",
         {.call = {.kind = KIND(DRIVER), .cbid = CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel}}},
        {"syncs", {.kind = KIND(SYNCHRONIZATION)}},
        {"allocations", {.kind = KIND(MEMORY2)}},
        {"overhead", {.kind = KIND(OVERHEAD)}},
        {"devices", {.kind = KIND(DEVICE)}},
        {"contexts", {.kind = KIND(CONTEXT)}},
        {"graphs", {.kind = KIND(GRAPH_TRACE)}},
        {"migrations", {UNIFIED(BYTES_TRANSFER_HTOD)}},
        {"gpu_faults", {UNIFIED(GPU_PAGE_FAULT)}},
        {"cpu_faults", {UNIFIED(CPU_PAGE_FAULT_COUNT)}},
    };

    for (size_t i = 0; i < ARRAY_LEN(examples); i++) {
        if (standin_tool()->is_wanted(&examples[i].record))
            printf("%s ", examples[i].name);
    }
}

static void do_migrate(void)
{
    union standin_record record = {UNIFIED(BYTES_TRANSFER_HTOD)};

    record.unified.start = record.unified.end = (uint64_t)clock_now_ns();
    submit(record);
}

static void do_init(void)
{
    cuInit(0);
}

static void do_push(void)
{
    nvtxRangePushA(strsep(&rest, "\n"));
}

static void do_pop(void)
{
    nvtxRangePop();
}

static void do_cuda_start(void)
{
    submit(call_of(KIND(RUNTIME), CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000,
                   standin_correlation()));
}

static void do_cuda_stop(void)
{
    submit(call_of(KIND(RUNTIME), CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000,
                   standin_correlation()));
}

static void *find_in_probe(const char *name)
{
    void *function = dlsym(dlopen(getenv("CLUSTERTRACE_PROBE"), RTLD_NOW), name);

    rule(function, "the probe lacks a function");
    return function;
}

static void do_start(void)
{
    ((void (*)(void))find_in_probe("clustertrace_probe_start"))();
}

static void do_stop(void)
{
    ((void (*)(void))find_in_probe("clustertrace_probe_stop"))();
}

/* So that the job has communicated, after which the collector watches it. */
static void do_barrier(void)
{
    void *(*add_group)(uint64_t, const int *, int) = find_in_probe("clustertrace_probe_add_group");
    uint64_t (*begin)(void *, const char *, const char *, int64_t, int64_t, int, int, int, int,
                      int) = find_in_probe("clustertrace_probe_begin_operation");
    void (*end)(uint64_t) = find_in_probe("clustertrace_probe_end");
    static void *group;
    static int64_t count;

    if (!group)
        group = add_group(1 << 16, (const int[]){0}, 1);
    end(begin(group, "barrier", "barrier", count++, 0, -1, -1, -1, -1, 0));
}

static void do_pid(void)
{
    printf("%d", (int)getpid());
}

static void do_profiler(void)
{
    profiler_do(word());
}

static void obey(const char *verb)
{
#define VERB(name) #name, do_##name, 0
    static const struct {
        const char *name;
        void (*act)(void);
        enum standin_event event; /* if there is no function */
    } verbs[] = {
        {VERB(init)},
        {VERB(launch)},
        {VERB(busy)},
        {VERB(rest)},
        {VERB(stage_call)},
        {VERB(stage_kernel)},
        {VERB(deliver)},
        {VERB(submit)},
        {VERB(deliver_kernels)},
        {VERB(every_call)},
        {VERB(graph)},
        {VERB(untimed)},
        {VERB(kinds)},
        {VERB(migrate)},
        {VERB(push)},
        {VERB(pop)},
        {VERB(cuda_start)},
        {VERB(cuda_stop)},
        {VERB(start)},
        {VERB(stop)},
        {VERB(barrier)},
        {VERB(pid)},
        {VERB(profiler)},
        {"finish", NULL, STANDIN_FINISH},
        {"await_flush", NULL, STANDIN_AWAIT_FLUSH},
        {"warn", NULL, STANDIN_WARNING},
        {"fail", NULL, STANDIN_FATAL_ERROR},
    };
    size_t row = 0;

    while (row < ARRAY_LEN(verbs) && strcmp(verbs[row].name, verb) != 0)
        row++;
    rule(row < ARRAY_LEN(verbs), "the script has an unknown verb");
    if (verbs[row].act)
        verbs[row].act();
    else
        standin_tool()->cause(verbs[row].event);
}

int main(int argc, char **argv)
{
    static char line[1 << 16];

    if (argc < 2 || strcmp(argv[1], "later") != 0)
        cuInit(0);
    while ((rest = fgets(line, sizeof(line), stdin))) {
        obey(word());
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}
