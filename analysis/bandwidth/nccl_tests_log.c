/* The columns differ between versions of nccl-tests, and launchers add prefixes to lines, so
 * nothing is found by position. A row starts with a size, a count and a type. A result in that row
 * is three numbers: a time, an algorithm bandwidth that agrees with the size over that time, and a
 * bus bandwidth. The first result is out of place, and the second in place. */
#include "analysis/bandwidth/nccl_tests_log.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "merge/codec/decompress.h"

#define MAX_LINE_BYTES 1024
#define MAX_WORDS 64

/* Bandwidths are printed in GB/s with two decimals, and times with at least three digits. */
#define PRINTED_STEP 0.01
#define TIME_TOLERANCE 0.02

struct log_row {
    int64_t bytes;
    double alg_bytes_per_s; /* from its time */
    double bus_bytes_per_s; /* as printed */
};

struct log_reader {
    struct baseline *baseline;
    ARRAY(struct log_row) rows;
    int64_t bytes; /* the current row's size, or 0; NCCL's debug lines can split a row */
    int results;   /* how many that row has had */
    bool has_header, failed;
};

static bool is_integer(const char *word)
{
    return text_take_number(&word) >= 0 && !*word;
}

/* Returns NAN unless the whole word is a number. */
static double number_of(const char *word)
{
    char *end;
    double number = strtod(word, &end);

    return isdigit((unsigned char)*word) && !*end && number < 1e12 ? number : NAN;
}

/* Strips a launcher's prefix, which ends in a colon. A size of twelve digits leaves no space after
 * it. */
static const char *without_prefix(const char *word)
{
    const char *colon = strrchr(word, ':');
    return colon ? colon + 1 : word;
}

static bool take_start(struct log_reader *reader, char *const words[3])
{
    const char *size = without_prefix(words[0]);

    if (!is_integer(size) || !is_integer(words[1]) || !isalpha((unsigned char)*words[2]))
        return false;
    reader->bytes = text_take_number(&size);
    reader->results = 0;
    return true;
}

static bool take_result(struct log_reader *reader, char *const words[3])
{
    double exact = (double)reader->bytes / number_of(without_prefix(words[0])) / 1e3;
    double alg = number_of(words[1]), bus = number_of(words[2]);
    struct log_row row = {reader->bytes, exact * 1e9, round(bus * 1e9)};
    double *in_place = &reader->baseline->in_place_peak_bytes_per_s;

    if (!reader->bytes || !strchr(words[1], '.') || !strchr(words[2], '.') || isnan(bus) ||
        !(fabs(exact - alg) <= PRINTED_STEP + TIME_TOLERANCE * alg))
        return false;
    if (!reader->results++) {
        reader->failed |= !ARRAY_PUSH(reader->rows, row);
        return true;
    }
    *in_place = fmax(*in_place, row.bus_bytes_per_s);
    reader->bytes = 0;
    return true;
}

static void take_line(struct log_reader *reader, char *line)
{
    char *words[MAX_WORDS], *rest, *debug_line = strstr(line, "] NCCL ");
    size_t count = 0;

    if (debug_line)
        *debug_line = '\0';
    reader->has_header |= strstr(line, "algbw") && strstr(line, "busbw");
    line[strcspn(line, "#")] = '\0';
    for (char *word = strtok_r(line, " \t", &rest); word && count < MAX_WORDS;
         word = strtok_r(NULL, " \t", &rest))
        words[count++] = word;
    for (size_t i = 0; i + 3 <= count;)
        i += take_result(reader, words + i) || take_start(reader, words + i) ? 3 : 1;
}

/* Ignores what a line has beyond MAX_LINE_BYTES, since no row is that long. */
static void take_lines(struct log_reader *reader, struct decompressor *bytes)
{
    char chunk[4096], line[MAX_LINE_BYTES] = "";
    size_t used = 0;

    for (size_t size; (size = decompressor_read(bytes, chunk, sizeof(chunk)));) {
        for (size_t i = 0; i < size; i++) {
            if (chunk[i] == '\n' || chunk[i] == '\r') {
                line[used] = '\0';
                take_line(reader, line);
                used = 0;
            } else if (used + 1 < sizeof(line)) {
                line[used++] = chunk[i];
            }
        }
    }
    line[used] = '\0';
    take_line(reader, line);
}

static int compare_rows(const void *left, const void *right)
{
    const struct log_row *a = left, *b = right;

    return a->bytes != b->bytes ? COMPARE(a->bytes, b->bytes)
                                : COMPARE(b->alg_bytes_per_s, a->alg_bytes_per_s);
}

/* Turns the rows into the baseline's points. Under 1 GB/s the printed bus bandwidth has too few
 * digits, so it is computed from the time instead, with the ratio of bus to algorithm bandwidth at
 * the peak. */
static bool add_points(struct log_reader *reader)
{
    struct baseline *baseline = reader->baseline;
    double factor = 0;

    ARRAY_SORT(reader->rows, compare_rows);
    for (const struct log_row *row = reader->rows.items; row < ARRAY_END(reader->rows); row++) {
        if (row->bus_bytes_per_s > baseline->peak_bytes_per_s) {
            baseline->peak_bytes_per_s = row->bus_bytes_per_s;
            factor = row->bus_bytes_per_s / row->alg_bytes_per_s;
        }
    }
    for (const struct log_row *row = reader->rows.items; row < ARRAY_END(reader->rows); row++) {
        double rate =
            row->bus_bytes_per_s < 1e9 ? factor * row->alg_bytes_per_s : row->bus_bytes_per_s;

        if ((row == reader->rows.items || row->bytes != row[-1].bytes) &&
            !ARRAY_PUSH(baseline->points, (struct baseline_point){row->bytes, rate}))
            return false;
    }
    return true;
}

static int check(const struct log_reader *reader, enum decompressor_fault fault, const char *path,
                 struct error *err)
{
    if (fault != DECOMPRESSOR_FINE)
        return error_set(err, -EIO, "%s is %s, so its peak may be missing; copy the log again",
                         path, fault == DECOMPRESSOR_CUT_SHORT ? "cut short" : "damaged");
    if (!reader->rows.count && !reader->has_header)
        return error_set(err, -EINVAL,
                         "%s is not an nccl-tests log: it has no table of size, algbw and busbw; "
                         "save the output of a test such as all_reduce_perf",
                         path);
    if (!reader->rows.count)
        return error_set(err, -EINVAL,
                         "%s has no row with a size, its time and its bandwidths; let the test "
                         "finish, and run it without --report_cputime",
                         path);
    if (reader->baseline->peak_bytes_per_s == 0)
        return error_set(err, -EINVAL,
                         "%s shows no bus bandwidth above 0; run the test on several GPUs and with "
                         "large sizes, as with -b 8 -e 1G -f 2",
                         path);
    return 0;
}

int nccl_tests_log_read(const char *path, struct baseline *baseline, struct error *err)
{
    struct log_reader reader = {.baseline = baseline};
    struct decompressor *bytes = NULL;
    int rc = decompressor_open(path, &bytes, err);

    if (rc < 0)
        return error_set(err, rc, "--baseline: %s; give a file that holds an nccl-tests log",
                         err->message);
    take_lines(&reader, bytes);
    if (reader.failed || !add_points(&reader))
        rc = error_no_memory(err);
    else if ((rc = check(&reader, decompressor_fault(bytes), path, err)) < 0)
        error_format(err, "--baseline: %s", err->message);
    decompressor_close(bytes);
    free(reader.rows.items);
    return rc;
}
