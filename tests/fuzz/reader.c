/* A libFuzzer target for the reader that FUZZ_READER names. An input is one file, or several with
 * SEPARATOR between. */
#include "base/text.h"
#include "merge/input/detect_format.h"
#include "tests/fuzz/fuzz.h"

#define SEPARATOR "\n--next file--\n"
#define MAX_FILES 3

static bool is_for_reader(const char *path)
{
    const char *wanted = getenv("FUZZ_READER");
    const struct trace_format *format;
    struct error ignored;
    enum input_kind kind = detect_format(path, &format, &ignored);

    if (!wanted)
        return true;
    if (kind == INPUT_FOREIGN)
        return text_after(format->name, wanted);
    return !strcmp(wanted, kind == INPUT_TIMELINE ? "timeline" : "");
}

static size_t write_files(const char *data, size_t size, char *const *paths)
{
    for (size_t count = 0;;) {
        const char *end =
            count + 1 < MAX_FILES ? memmem(data, size, SEPARATOR, strlen(SEPARATOR)) : NULL;
        size_t part = end ? (size_t)(end - data) : size;

        fuzz_write_file(paths[count++], data, part);
        if (!end)
            return count;
        data = end + strlen(SEPARATOR);
        size -= part + strlen(SEPARATOR);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *const paths[MAX_FILES] = {"a", "b", "c"};
    size_t count = write_files((const char *)data, size, paths);

    if (is_for_reader(paths[0]))
        fuzz_analyse(paths, count, (struct selection){.steps = size % 4 ? NULL : "0:"});
    return 0;
}
