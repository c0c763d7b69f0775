/* Programs that succeed untraced, each of which a careless probe would harm. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nvtx3/nvToolsExt.h>

#include "tests/programs/cases.h"

#define MIB (1L << 20)
#define NOBODY 65534

static void ranges(const char *text, long count)
{
    for (long i = 0; i < count; i++) {
        nvtxRangePushA(text);
        nvtxRangePop();
    }
}

static void await_children(void)
{
    for (int status; wait(&status) > 0;)
        EXPECT(status == 0);
}

static void await_child(pid_t child)
{
    int status;

    EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void limit(int resource, long value)
{
    EXPECT(setrlimit(resource, &(struct rlimit){(rlim_t)value, (rlim_t)value}) == 0);
}

/* A line of /proc/self/status, in bytes. */
static long status_bytes(const char *key)
{
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];
    long kib = -1;

    while (file && fgets(line, sizeof(line), file)) {
        if (!strncmp(line, key, strlen(key)))
            kib = strtol(line + strlen(key) + 1, NULL, 10);
    }
    EXPECT(kib >= 0 && fclose(file) == 0);
    return kib << 10;
}

static long shm_used_bytes(void)
{
    struct statvfs space;

    EXPECT(statvfs("/dev/shm", &space) == 0);
    return (long)((space.f_blocks - space.f_bfree) * space.f_frsize);
}

/* Children that no fork handler has run in, inside a range of their parent's. */
static void raw_forks(void)
{
    nvtxRangePushA("parent");
    for (int generation = 0; generation < 2; generation++) {
        pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

        if (child) {
            await_child(child);
            break;
        }
        ranges("child", 5);
    }
    nvtxRangePop();
}

enum sandbox {
    FILTER_BY_PRCTL,
    FILTER_BY_SYSTEM_CALL, /* as libseccomp does it */
    STRICT_MODE,
    NO_CLOCK,
};

#define ALLOW(call)                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void enter_sandbox(enum sandbox sandbox)
{
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(exit),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};

    if (sandbox == STRICT_MODE) {
        EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
        return;
    }
    if (sandbox == NO_CLOCK) {
        prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
        return;
    }
    EXPECT(syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (sandbox == FILTER_BY_PRCTL)
        EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    else
        EXPECT(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) == 0);
}

/* Workers that may do nothing but exit: one before its first event, and one that would outgrow its
 * ring. */
static void sandboxed(void)
{
    ranges("parent", 1);
    for (int recorded = 0; recorded < 2; recorded++) {
        pid_t child = fork();

        if (!child) {
            ranges("before", recorded);
            enter_sandbox((enum sandbox)case_number);
            nvtxRangePushA("train_step");
            ranges("inside", 10000);
            nvtxRangePop();
            nvtxNameOsThreadA(1, "worker");
            syscall(SYS_exit, 0);
        }
        await_child(child);
    }
    ranges("parent", 1);
}

/* Before NVTX has looked for a tool. */
static void sandboxed_at_once(void)
{
    enter_sandbox(FILTER_BY_PRCTL);
    ranges("inside", 3);
    syscall(SYS_exit, 0);
}

/* Runs a program that is killed for one system call: the probe's, or with 0 nobody's. */
static void sandboxed_program(void)
{
    const unsigned calls[] = {SYS_reboot, SYS_flock,  SYS_getpid,
                              SYS_statfs, SYS_socket, SYS_sendmsg};
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[case_number], 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};

    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    EXPECT(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, rules}) == 0);
    execl("/proc/self/exe", "footprint_cases", "plain", "3", (char *)NULL);
    abort();
}

static void queued_signal(void)
{
    sigset_t wanted;
    siginfo_t info;

    sigemptyset(&wanted);
    sigaddset(&wanted, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    EXPECT(sigqueue(getppid(), SIGRTMIN, (union sigval){.sival_int = 42}) == 0);
    EXPECT(sigwaitinfo(&wanted, &info) == SIGRTMIN);
    printf("%d\n", info.si_value.sival_int);
}

static void plain(void)
{
    ranges("work", case_number);
}

/* It needs all but 4 MiB of its address space, and sets the limit before or after its first event.
 */
static void tight_address_space(void)
{
    long untraced_bytes = status_bytes("VmSize");

    ranges("work", case_number);
    limit(RLIMIT_AS, untraced_bytes + 44 * MIB);
    ranges("work", 100000);
    EXPECT(mmap(NULL, 40 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

/* Locking faults in all that is mapped. */
static void locked_memory(void)
{
    ranges("work", 1);
    if (mlockall(MCL_CURRENT) == 0)
        printf("%ld\n", status_bytes("RssShmem"));
}

enum obstacle {
    NO_DESCRIPTORS,
    NO_FILE_SIZE,
    OTHER_USER,
};

static void prevent_ring(enum obstacle obstacle)
{
    if (obstacle == NO_DESCRIPTORS)
        limit(RLIMIT_NOFILE, 3);
    else if (obstacle == NO_FILE_SIZE)
        limit(RLIMIT_FSIZE, 1000);
    else
        EXPECT(setuid(NOBODY) == 0);
}

static void without_ring(void)
{
    prevent_ring((enum obstacle)case_number);
    ranges("work", 3);
}

static void data_on_descriptor_2(void)
{
    EXPECT(close(STDERR_FILENO) == 0 && open("data", O_WRONLY | O_CREAT, 0600) == STDERR_FILENO);
    without_ring();
    EXPECT(write(STDERR_FILENO, "payload", 7) == 7);
}

/* Events until descriptors are to be had again, and for long after. */
static void ring_comes_late(void)
{
    struct rlimit before;

    EXPECT(getrlimit(RLIMIT_NOFILE, &before) == 0);
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, before.rlim_max}) == 0);
    ranges("early", 7);
    EXPECT(setrlimit(RLIMIT_NOFILE, &before) == 0);
    usleep(100000);
    ranges("late", 3);
}

static void mark_tick(int number)
{
    (void)number;
    nvtxMarkA("tick");
}

/* A handler that records, while the thread that it interrupts forks, or makes or grows its ring. */
static void signals(void)
{
    const struct itimerval often = {{0, 100}, {0, 100}};

    ranges("work", 1);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = mark_tick, .sa_flags = SA_RESTART}, NULL);
    EXPECT(setitimer(ITIMER_REAL, &often, NULL) == 0);
    for (int i = 0; i < 100; i++) {
        if (!fork()) {
            EXPECT(setitimer(ITIMER_REAL, &often, NULL) == 0);
            ranges("work", 200);
            _exit(0);
        }
        await_children();
    }
}

static void *record_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    ranges("cancelled", 1);
    pthread_testcancel();
    return unused;
}

static void *record_once(void *unused)
{
    ranges("small stack", 1);
    return unused;
}

/* In each child, a thread in difficulties is the one to make the ring. */
static void awkward_threads(void)
{
    ranges("work", 1);
    for (int i = 0; i < 2; i++) {
        pid_t child = fork();
        pthread_attr_t attributes;
        pthread_t thread;

        if (child) {
            await_child(child);
            continue;
        }
        pthread_attr_init(&attributes);
        if (i)
            EXPECT(pthread_attr_setstacksize(&attributes, (size_t)PTHREAD_STACK_MIN) == 0);
        EXPECT(pthread_create(&thread, &attributes, i ? record_once : record_while_cancelled,
                              NULL) == 0);
        pthread_join(thread, NULL);
        ranges("work", 1);
        _exit(0);
    }
}

/* So many workers record argv[3] ranges each, and stay. Prints the most shared memory that any saw
 * in use, and lets them go when its input ends. */
static long ranges_each;

static void workers(void)
{
    int reports[2], hold[2];
    long peak_bytes = 0, bytes;

    EXPECT(pipe(reports) == 0 && pipe(hold) == 0);
    ranges("work", 1);
    for (long i = 0; i < case_number; i++) {
        if (fork())
            continue;
        ranges("work", ranges_each);
        bytes = shm_used_bytes();
        EXPECT(write(reports[1], &bytes, sizeof(bytes)) == sizeof(bytes) && close(hold[1]) == 0);
        _exit(read(hold[0], &bytes, 1) != 0);
    }
    for (long i = 0; i < case_number; i++) {
        EXPECT(read(reports[0], &bytes, sizeof(bytes)) == sizeof(bytes));
        peak_bytes = bytes > peak_bytes ? bytes : peak_bytes;
    }
    printf("%ld\n", peak_bytes);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    EXPECT(close(hold[1]) == 0);
    await_children();
}

/* Names that do not compress: until so much shared memory is in use, and then for 16 MiB more.
 * Prints the most that it saw in use. */
static void random_names(void)
{
    char text[4096] = "";
    unsigned seed = 1;
    long peak_bytes = 0;

    for (long left = 4096; left > 0; left -= peak_bytes >= case_number) {
        for (size_t i = 0; i < sizeof(text) - 1; i++)
            text[i] = (char)('!' + rand_r(&seed) % 90);
        ranges(text, 1);
        usleep(200);
        long bytes = shm_used_bytes();

        peak_bytes = bytes > peak_bytes ? bytes : peak_bytes;
    }
    printf("%ld\n", peak_bytes);
}

static void short_processes(void)
{
    ranges("work", 1);
    for (long i = 0; i < case_number; i++) {
        pid_t child = fork();

        if (!child) {
            ranges("child", 1);
            _exit(0);
        }
        await_child(child);
    }
}

static void range_registered(nvtxStringHandle_t handle)
{
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                        .message.registered = handle};

    nvtxRangePushEx(&attributes);
    nvtxRangePop();
}

/* Registers a new text each time, and uses every thousandth. Prints how its heap has grown. */
static void registered_strings(void)
{
    nvtxStringHandle_t first = nvtxDomainRegisterStringA(NULL, "first"), middle = NULL;
    long before_bytes = status_bytes("RssAnon");
    char text[64];

    for (long i = 0; i < case_number; i++) {
        snprintf(text, sizeof(text), "request %ld", i);
        nvtxStringHandle_t handle = nvtxDomainRegisterStringA(NULL, text);

        nvtxDomainCreateA(text);
        middle = i == case_number / 2 ? handle : middle;
        if (i % 1000 == 0)
            range_registered(handle);
    }
    range_registered(first);
    range_registered(middle);
    printf("%ld\n", status_bytes("RssAnon") - before_bytes);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(plain),
        CASE(raw_forks),
        CASE(sandboxed),
        CASE(sandboxed_at_once),
        CASE(sandboxed_program),
        CASE(queued_signal),
        CASE(tight_address_space),
        CASE(locked_memory),
        CASE(without_ring),
        CASE(data_on_descriptor_2),
        CASE(ring_comes_late),
        CASE(signals),
        CASE(awkward_threads),
        CASE(workers),
        CASE(random_names),
        CASE(short_processes),
        CASE(registered_strings),
        {0},
    };

    ranges_each = argc > 3 ? strtol(argv[3], NULL, 10) : 1;
    run_case(cases, argc, argv);
    return 0;
}
