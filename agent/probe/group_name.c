#include "agent/probe/group_name.h"

#include <stdio.h>
#include <string.h>

#include "agent/probe/recorder.h"
#include "base/text.h"

#define MAX_NAME_BYTES 128

struct label *group_name_intern(const char *description)
{
    char name[MAX_NAME_BYTES];

    if (!description)
        return NULL;
    const char *dimension = text_after(description, "mesh_");

    snprintf(name, sizeof(name), "%s", dimension ? dimension : description);
    /* For NCCL, PyTorch appends the group's number or hash to its description. */
    char *colon = strrchr(name, ':');

    if (colon && !colon[1 + strspn(colon + 1, "0123456789abcdef")])
        *colon = '\0';
    if (!*name || !strcmp(name, "undefined"))
        return NULL;
    return recorder_intern(name);
}
