/* Checks the clock source and the cost of reading it, since the probe takes two timestamps for each
 * event. */
#include "base/clock.h"

#include "agent/doctor/check.h"
#include "base/array.h"
#include "base/text.h"

#define SOURCES "/sys/devices/system/clocksource/clocksource0/"
#define TRIALS 50
#define READS_PER_TRIAL 100

/* A read in user space takes tens of ns. This much means a system call or a device. */
#define SLOW_READ_NS 500

/* Poor clock sources: device registers, which are slow, and jiffies, which advance once a tick. */
static const char *const poor_sources[] = {"hpet", "acpi_pm", "pit", "jiffies", "refined-jiffies"};

/* Takes the fastest of many trials, since other checks run at the same time. */
static double read_cost_ns(void)
{
    int64_t least_ns = INT64_MAX;

    for (int trial = 0; trial < TRIALS; trial++) {
        int64_t start_ns = clock_now_ns(), end_ns = start_ns;

        for (int i = 0; i < READS_PER_TRIAL; i++)
            end_ns = clock_now_ns();
        least_ns = MIN(least_ns, end_ns - start_ns);
    }
    return (double)least_ns / READS_PER_TRIAL;
}

struct check_result check_clock(const struct checked_run *plan)
{
    char source[64];
    double cost_ns = read_cost_ns();
    bool poor = cost_ns > SLOW_READ_NS;

    (void)plan;
    if (file_read_text(SOURCES "current_clocksource", source, sizeof(source)) < 0)
        text_copy(source, sizeof(source), "unknown");
    source[strcspn(source, "\n")] = '\0';
    for (size_t i = 0; i < ARRAY_LEN(poor_sources); i++)
        poor |= !strcmp(source, poor_sources[i]);
    if (!poor)
        return check_result(VERDICT_OK, "source %s, %s a read", source,
                            text_duration(cost_ns).text);
    return check_result(VERDICT_WARNING,
                        "source %s, %s a read, which is slow or coarse; where the CPU has a stable "
                        "TSC, run `echo tsc | sudo tee " SOURCES "current_clocksource`",
                        source, text_duration(cost_ns).text);
}
