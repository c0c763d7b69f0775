#include "store/orphan_rings.h"

#include "base/text.h"

struct path orphan_rings_directory(const char *path)
{
    return text_ends_with(path, ".ring") ? path_directory(path) : path_format("%s", path);
}

bool orphan_rings_detect(const char *path)
{
    struct path journal =
        path_format("%s/" ORPHAN_RINGS_JOURNAL, orphan_rings_directory(path).text);
    char head[sizeof(ORPHAN_RINGS_MAGIC)];

    return file_read_text(journal.text, head, sizeof(head)) == 0 &&
           !strcmp(head, ORPHAN_RINGS_MAGIC);
}
