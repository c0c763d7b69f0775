#include "analysis/bandwidth/baseline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "analysis/bandwidth/nccl_tests_log.h"
#include "base/file.h"

#define RATE_EXAMPLES "400Gb/s for bits or 50GB/s for bytes"

enum rate_unit {
    UNIT_NONE,
    UNIT_AMBIGUOUS,
    UNIT_BITS,
    UNIT_BYTES,
};

static bool is_one_of(const char *text, const char *const *words,
                      int (*compare)(const char *, const char *))
{
    while (*words && compare(text, *words) != 0)
        words++;
    return *words;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Classifies what follows the prefix. A lowercase b means bits only if the prefix is not lowercase
 * too: to tc, "mbps" means megabytes. */
static enum rate_unit unit_of(const char *text, bool after_lowercase)
{
    if (is_one_of(text, WORDS("bit", "bits", "bit/s", "bits/s", "be"), strcasecmp))
        return UNIT_BITS;
    if (is_one_of(text, WORDS("byte/s", "bytes/s"), strcasecmp) ||
        is_one_of(text, WORDS("B/s", "Bps"), strcmp))
        return UNIT_BYTES;
    if (!after_lowercase && is_one_of(text, WORDS("b/s", "bps"), strcmp))
        return UNIT_BITS;
    return is_one_of(text, WORDS("", "b", "/s", "b/s", "bps"), strcasecmp) ? UNIT_AMBIGUOUS
                                                                           : UNIT_NONE;
}

static int read_rate(const char *source, struct baseline *baseline, struct error *err)
{
    static const char prefixes[] = "KMGTkmgt";
    char *rest;
    double rate = strtod(source, &rest);
    bool has_number = rest != source;

    rest += strspn(rest, " ");
    const char *prefix = *rest ? strchr(prefixes, *rest) : NULL;

    if (prefix) {
        bool is_binary = rest[1] == 'i';

        rate *= pow(is_binary ? 1024 : 1000, (double)((prefix - prefixes) % 4 + 1));
        rest += 1 + is_binary;
    }
    enum rate_unit unit = has_number ? unit_of(rest, prefix && prefix - prefixes >= 4) : UNIT_NONE;

    if (unit == UNIT_NONE)
        return error_set(err, -ENOENT,
                         "--baseline '%s' is neither a file nor a rate; give an nccl-tests log, "
                         "or a rate such as " RATE_EXAMPLES,
                         source);
    if (unit == UNIT_AMBIGUOUS)
        return error_set(err, -EINVAL,
                         "--baseline '%s' does not say whether it is bits or bytes a second; "
                         "write it like " RATE_EXAMPLES,
                         source);
    rate /= unit == UNIT_BITS ? 8 : 1;
    if (!(rate >= 1 && rate <= 1e18))
        return error_set(err, -ERANGE,
                         "--baseline '%s' is out of range; give a rate such as " RATE_EXAMPLES,
                         source);
    baseline->peak_bytes_per_s = round(rate);
    return 0;
}

int baseline_read(const char *source, struct baseline *baseline, struct error *err)
{
    baseline->in_place_peak_bytes_per_s = NAN;
    return file_exists(source) ? nccl_tests_log_read(source, baseline, err)
                               : read_rate(source, baseline, err);
}

void baseline_free(struct baseline *baseline)
{
    free(baseline->points.items);
    *baseline = (struct baseline){0};
}

static double time_of(const struct baseline_point *point)
{
    return (double)point->bytes / point->bus_bytes_per_s;
}

double baseline_at(const struct baseline *baseline, int64_t bytes)
{
    size_t above = 0;

    if (!baseline->points.count)
        return baseline->peak_bytes_per_s;
    while (above < baseline->points.count && baseline->points.items[above].bytes <= bytes)
        above++;
    if (!above)
        return NAN;
    const struct baseline_point *low = &baseline->points.items[above - 1], *high = low + 1;

    if (above == baseline->points.count)
        return low->bus_bytes_per_s;
    double part = (double)(bytes - low->bytes) / (double)(high->bytes - low->bytes);

    return (double)bytes / (time_of(low) + part * (time_of(high) - time_of(low)));
}
