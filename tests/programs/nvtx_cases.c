#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nvtx3/nvToolsExt.h>

#include "tests/programs/cases.h"

void module_range(void);

static nvtxEventAttributes_t attributes_of(const char *text)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = text};
}

static void range(const char *text)
{
    nvtxRangePushA(text);
    nvtxRangePop();
}

static void nesting(void)
{
    char text[] = "inner";

    nvtxMarkA("first");
    errno = EDOM;
    EXPECT(nvtxRangePushA("outer") == 0);
    EXPECT(nvtxRangePushA(text) == 1);
    text[0] = 'X';
    module_range();
    EXPECT(nvtxRangePop() == 1);
    EXPECT(nvtxRangePop() == 0);
    EXPECT(nvtxRangePop() < 0);
    EXPECT(errno == EDOM);
}

/* Of each length, and differing in any one place. */
static void similar_names(void)
{
    for (int pass = 0; pass < 2; pass++) {
        for (size_t size = 1; size <= 60; size++) {
            for (size_t at = 0; at < size; at++) {
                char text[64] = "";

                memset(text, 'a', size);
                text[at] = 'b';
                range(text);
                range(text);
            }
        }
    }
}

static void domains(void)
{
    nvtxDomainHandle_t io = nvtxDomainCreateA("io");
    nvtxEventAttributes_t registered = attributes_of(NULL), weighed = attributes_of("loss");

    registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    registered.message.registered = nvtxDomainRegisterStringA(io, "read");
    registered.category = 7;
    registered.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    registered.payload.llValue = -5;
    weighed.payloadType = NVTX_PAYLOAD_TYPE_DOUBLE;
    weighed.payload.dValue = 0.25;

    nvtxRangePushA("default");
    EXPECT(nvtxDomainRangePushEx(io, &registered) == 0);
    nvtxRangePop();
    nvtxDomainMarkEx(io, &weighed);
    EXPECT(nvtxDomainRangePop(io) == 0);
    weighed.payload.dValue = __builtin_nan("");
    nvtxMarkEx(&weighed);
}

static void *end_range(void *id)
{
    nvtxNameOsThreadA((uint32_t)syscall(SYS_gettid), "loader");
    range("in the thread");
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

static void across_threads(void)
{
    nvtxRangeId_t first = nvtxRangeStartA("handed over"), second = nvtxRangeStartW(L"kept");
    pthread_t thread;

    EXPECT(pthread_create(&thread, NULL, end_range, &first) == 0);
    pthread_join(thread, NULL);
    nvtxRangeEnd(second);
}

static void odd_names(void)
{
    static char very_long[100000];

    memset(very_long, 'x', sizeof(very_long) - 1);
    range("quote \" backslash \\ newline \n escape \x1b[31m </script>");
    range("not \xff UTF-8");
    range("");
    range(NULL);
    range(very_long);
    nvtxRangePushW(L"wide \u00e9 \U0001F600");
    nvtxRangePop();
}

static void *numbered_ranges(void *unused)
{
    nvtxEventAttributes_t attributes = attributes_of("work");

    attributes.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    for (; attributes.payload.llValue < case_number; attributes.payload.llValue++) {
        nvtxRangePushEx(&attributes);
        nvtxRangePop();
    }
    return unused;
}

static void many(void)
{
    numbered_ranges(NULL);
}

/* More threads over time than the ring has chunks. */
static void many_threads(void)
{
    for (int round = 0; round < 400; round++) {
        pthread_t threads[4];

        for (int i = 0; i < 4; i++)
            EXPECT(pthread_create(&threads[i], NULL, numbered_ranges, NULL) == 0);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
        usleep(2000);
    }
}

/* Far more threads than the ring has chunks, with no pause for the agent. */
static void brief_threads(void)
{
    for (int round = 0; round < 1000; round++) {
        pthread_t threads[4];

        for (int i = 0; i < 4; i++)
            EXPECT(pthread_create(&threads[i], NULL, numbered_ranges, NULL) == 0);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    }
}

static void nested_many(void)
{
    nvtxRangePushA("outer");
    nvtxRangePushA("inner");
    numbered_ranges(NULL);
    nvtxRangePop();
    nvtxRangePop();
}

/* Until its input ends; then it says how many, and fails, which releases what is held back. */
static void endless(void)
{
    nvtxEventAttributes_t attributes = attributes_of("work");

    attributes.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    while (!poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 10)) {
        for (int i = 0; i < 200; i++, attributes.payload.llValue++) {
            nvtxRangePushEx(&attributes);
            nvtxRangePop();
        }
    }
    printf("%lld\n", (long long)attributes.payload.llValue);
    exit(1);
}

static void replaced(void)
{
    range("before exec");
    execl("/proc/self/exe", "nvtx_cases", "many", "3", (char *)NULL);
    abort();
}

/* Each round has a step of no number, and in some a range of one domain or another. */
static void rounds(void)
{
    nvtxDomainHandle_t io = nvtxDomainCreateA("io");
    nvtxEventAttributes_t wanted = attributes_of("wanted");
    char name[32];

    for (int i = 0; i < 10; i++) {
        snprintf(name, sizeof(name), "round %d", i);
        nvtxRangePushA("train_step");
        nvtxRangeId_t id = i == 7 ? nvtxDomainRangeStartEx(io, &wanted) : 0;

        if (i == 2)
            nvtxRangePushA("wanted");
        range(name);
        if (i == 2)
            nvtxRangePop();
        if (id)
            nvtxDomainRangeEnd(io, id);
        EXPECT(nvtxRangePop() == 0);
    }
}

static void marks(void)
{
    for (long i = 0; i < case_number; i++)
        nvtxMarkA("mark");
}

static void forking(void)
{
    nvtxEventAttributes_t shared = attributes_of(NULL);
    int status;

    shared.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    shared.message.registered = nvtxDomainRegisterStringA(NULL, "registered before the fork");
    nvtxRangePushA("parent");
    nvtxMarkEx(&shared);
    if (fork() == 0) {
        range("child");
        nvtxMarkEx(&shared);
        nvtxRangePop();
        exit(3);
    }
    EXPECT(wait(&status) > 0 && WEXITSTATUS(status) == 3);
    nvtxRangePop();
}

static void killed(void)
{
    range("finished");
    nvtxRangePushA("cut off");
    raise(SIGKILL);
}

/* Runs until its input ends. */
static void held(void)
{
    range("before");
    nvtxRangePushA("held");
    puts("holding");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    nvtxRangePop();
    numbered_ranges(NULL);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(nesting),
        CASE(similar_names),
        CASE(domains),
        CASE(across_threads),
        CASE(odd_names),
        CASE(many),
        CASE(many_threads),
        CASE(marks),
        CASE(forking),
        CASE(killed),
        CASE(held),
        CASE(brief_threads),
        CASE(nested_many),
        CASE(replaced),
        CASE(endless),
        CASE(rounds),
        {0},
    };

    run_case(cases, argc, argv);
    return 0;
}
