#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"

#define MIN_STRIDED_NUMBERS 4

#define REPLACEMENT "\xef\xbf\xbd"

/* Follows table 3-7 of the Unicode standard. */
size_t text_sequence_length(const char *text)
{
    const unsigned char *s = (const unsigned char *)text;

    if (s[0] < 0x80)
        return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4)
        return 0;
    size_t length = 2 + (s[0] >= 0xe0) + (s[0] >= 0xf0);
    bool is_overlong = (s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xf0 && s[1] < 0x90);
    bool is_no_character = (s[0] == 0xed && s[1] > 0x9f) || (s[0] == 0xf4 && s[1] > 0x8f);
    if (is_overlong || is_no_character)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
    }
    return length;
}

uint32_t text_take_character(const char **text)
{
    const unsigned char *s = (const unsigned char *)*text;
    size_t length = text_sequence_length(*text);

    *text += MAX(length, 1);
    if (!length)
        return TEXT_NOT_UTF8;
    uint32_t code = length == 1 ? *s : *s & (0x7fU >> length);

    for (size_t i = 1; i < length; i++)
        code = code << 6 | (s[i] & 0x3f);
    return code;
}

/* Whether a character can control a terminal, reorder text or hide in it. The joiners U+200C and
 * U+200D are allowed, since Persian and Indic scripts need them. analysis/render/page/format.js has
 * the same list. */
static bool is_control(uint32_t code)
{
    static const struct {
        uint32_t first, last;
    } controls[] = {
        {0x00, 0x1f},       /* C0 */
        {0x7f, 0x9f},       /* delete, and C1 */
        {0xad, 0xad},       /* soft hyphen */
        {0x61c, 0x61c},     /* Arabic letter mark */
        {0x200b, 0x200b},   /* zero width space */
        {0x200e, 0x200f},   /* direction marks */
        {0x2028, 0x202e},   /* line and paragraph separators, embeddings and overrides */
        {0x2060, 0x206f},   /* word joiner, invisible operators, isolates */
        {0xfeff, 0xfeff},   /* byte order mark */
        {0xfff9, 0xfffb},   /* annotations */
        {0xe0000, 0xe007f}, /* tags */
    };

    for (size_t i = 0; i < ARRAY_LEN(controls) && code >= controls[i].first; i++) {
        if (code <= controls[i].last)
            return true;
    }
    return false;
}

/* Skips ASCII that needs no escape in JSON, eight bytes at a time. */
static const char *skip_plain(const char *at, const char *end)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);

    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, sizeof(word));
        if ((word | (word + ones) | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
             ((word ^ ones * '\\') - ones)) &
            ones * 0x80)
            break;
    }
    while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
        at++;
    return at;
}

static void add_json_escape(struct buffer *out, uint32_t code)
{
    if (code > 0xffff)
        buffer_printf(out, "\\u%04x\\u%04x", 0xd800 | (code - 0x10000) >> 10,
                      0xdc00 | (code & 0x3ff));
    else
        buffer_printf(out, "\\u%04x", code);
}

void text_add_json(struct buffer *out, const char *text)
{
    const char *end = text + strlen(text);

    buffer_add_char(out, '"');
    while (*text) {
        const char *special = skip_plain(text, end);

        buffer_add(out, text, (size_t)(special - text));
        if (!*special)
            break;
        text = special;
        uint32_t code = text_take_character(&text);

        if (code == TEXT_NOT_UTF8)
            buffer_add_string(out, REPLACEMENT);
        else if (is_control(code))
            add_json_escape(out, code);
        else if (code == '"' || code == '\\')
            buffer_printf(out, "\\%c", *special);
        else
            buffer_add(out, special, (size_t)(text - special));
    }
    buffer_add_char(out, '"');
}

void text_add_printable(struct buffer *out, const char *text)
{
    while (*text) {
        const char *start = text;
        uint32_t code = text_take_character(&text);

        if (code == TEXT_NOT_UTF8)
            buffer_add_string(out, REPLACEMENT);
        else if (!is_control(code))
            buffer_add(out, start, (size_t)(text - start));
        else if (code <= 0xff)
            buffer_printf(out, "\\x%02x", code);
        else
            buffer_printf(out, code <= 0xffff ? "\\u%04x" : "\\U%08x", code);
    }
}

static bool is_printable(uint32_t code)
{
    return code != TEXT_NOT_UTF8 && !is_control(code);
}

/* Quotes as $'...'. It escapes bytes instead of code points, so that it means the same in every
 * locale. */
static void add_escaped_shell_word(struct buffer *out, const char *text)
{
    buffer_add_string(out, "$'");
    while (*text) {
        const char *start = text;
        uint32_t code = text_take_character(&text);

        if (code == '\'' || code == '\\')
            buffer_add_char(out, '\\');
        for (; start < text; start++)
            buffer_printf(out, is_printable(code) ? "%c" : "\\%03o", (unsigned char)*start);
    }
    buffer_add_char(out, '\'');
}

void text_add_shell_word(struct buffer *out, const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-./:,@+";

    if (*text && !text[strspn(text, plain)]) {
        buffer_add_string(out, text);
        return;
    }
    for (const char *at = text; *at;) {
        if (!is_printable(text_take_character(&at))) {
            add_escaped_shell_word(out, text);
            return;
        }
    }
    buffer_add_char(out, '\'');
    for (; *text; text++) {
        if (*text == '\'')
            buffer_add_string(out, "'\\''");
        else
            buffer_add_char(out, *text);
    }
    buffer_add_char(out, '\'');
}

/* The index of the last number in the run that starts at index `first` and has this stride. */
static size_t end_of_run(const int *numbers, size_t count, size_t first, int64_t stride)
{
    size_t last = first;

    while (last + 1 < count && numbers[last + 1] == numbers[last] + stride)
        last++;
    return last;
}

static void add_runs(struct buffer *out, const int *numbers, size_t count, bool has_strides)
{
    for (size_t first = 0, last; first < count; first = last + 1) {
        int64_t stride = first + 1 < count ? (int64_t)numbers[first + 1] - numbers[first] : 1;

        last = has_strides ? end_of_run(numbers, count, first, stride) : first;
        if (!stride || last - first + 1 < MIN_STRIDED_NUMBERS)
            last = end_of_run(numbers, count, first, stride = 1);
        if (first)
            buffer_add_char(out, ',');
        buffer_add_int(out, numbers[first]);
        if (last > first) {
            buffer_add_char(out, '-');
            buffer_add_int(out, numbers[last]);
        }
        if (stride != 1) {
            buffer_add_char(out, ':');
            buffer_add_int(out, llabs(stride));
        }
    }
}

void text_add_ranges(struct buffer *out, const int *numbers, size_t count)
{
    add_runs(out, numbers, count, false);
}

void text_add_strided_ranges(struct buffer *out, const int *numbers, size_t count)
{
    add_runs(out, numbers, count, true);
}

struct text_range text_take_range(const char **text)
{
    struct text_range range = {text_take_number(text), .stride = 1};

    range.last = range.first;
    if (**text == '-') {
        ++*text;
        range.last = text_take_number(text);
    }
    if (**text == ':') {
        ++*text;
        range.stride = text_take_number(text);
    }
    *text += **text != '\0';
    if (range.first < 0 || range.last < 0 || range.stride < 1)
        return (struct text_range){0, -1, 1};
    return (struct text_range){MIN(range.first, range.last), MAX(range.first, range.last),
                               range.stride};
}

size_t text_encode_utf8(uint32_t code, char out[4])
{
    static const unsigned char lead[] = {0, 0, 0xc0, 0xe0, 0xf0};

    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        code = 0xfffd;
    size_t length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(lead[length] | code);
    return length;
}

int64_t text_take_number(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    int64_t number = digits && digits <= 18 ? strtoll(*text, NULL, 10) : -1;

    *text += digits;
    return number;
}

int64_t text_number_after(const char *text, const char *marker)
{
    const char *at = strstr(text, marker);

    if (!at)
        return -1;
    at += strlen(marker);
    return text_take_number(&at);
}

/* A name may have several, and not only at its end: cudaStreamGetCaptureInfo_v2_ptsz_v11030. */
void text_remove_versions(char *name)
{
    for (char *at = name; (at = strstr(at, "_v"));) {
        char *rest = at + 2 + strspn(at + 2, "0123456789");

        if (rest > at + 2 && (*rest == '\0' || *rest == '_'))
            memmove(at, rest, strlen(rest) + 1);
        else
            at = rest;
    }
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);

    return size >= suffix_size && !strcmp(text + size - suffix_size, suffix);
}

void text_copy(char *out, size_t capacity, const char *text)
{
    size_t size = strnlen(text, capacity - 1);

    memmove(out, text, size);
    out[size] = '\0';
}

/* Three significant digits, in the largest unit that leaves a number of at least 1. */
static struct quantity scaled(double value, const char *const *units, size_t unit_count)
{
    struct quantity result;
    size_t unit = 0;

    for (; value >= 999.5 && unit + 1 < unit_count; unit++)
        value /= 1000;
    int decimals = 0;
    if (unit > 0 && value < 99.95)
        decimals = value >= 9.995 ? 1 : 2;

    snprintf(result.text, sizeof(result.text), "%.*f %s", decimals, value, units[unit]);
    return result;
}

struct quantity text_bytes(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    return scaled(bytes, units, ARRAY_LEN(units));
}

struct quantity text_rate(double bytes_per_s)
{
    static const char *const units[] = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s"};
    return scaled(bytes_per_s, units, ARRAY_LEN(units));
}

struct quantity text_duration(double ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    return scaled(ns, units, ARRAY_LEN(units));
}

struct quantity text_flops(double flops)
{
    static const char *const units[] = {"FLOP",  "kFLOP", "MFLOP", "GFLOP",
                                        "TFLOP", "PFLOP", "EFLOP"};
    return scaled(flops, units, ARRAY_LEN(units));
}

struct quantity text_count(int64_t count)
{
    struct quantity result;
    char digits[24];
    int size = snprintf(digits, sizeof(digits), "%lld", (long long)count);
    char *out = result.text;

    for (int i = 0; i < size; i++) {
        if (i && (size - i) % 3 == 0 && digits[i - 1] != '-')
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return result;
}
