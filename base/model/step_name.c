#include "base/model/step_name.h"

#include <strings.h>

#include "base/array.h"
#include "base/text.h"

/* If the name starts with a word for a step, returns what follows that; otherwise NULL. */
static const char *skip_step_word(const char *name)
{
    static const char *const words[] = {
        "ProfilerStep", "ProfileStep",   "step",      "train_step",
        "train step",   "training_step", "iteration", "iter",
    };

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if ((*name | 0x20) == (*words[i] | 0x20) && !strncasecmp(name, words[i], strlen(words[i])))
            return name + strlen(words[i]);
    }
    return NULL;
}

int64_t step_name_number(const char *name)
{
    const char *rest = skip_step_word(name);

    if (!rest || !*rest)
        return rest ? STEP_UNNUMBERED : STEP_NONE;
    rest += strspn(rest, " #_:=-");
    int64_t number = text_take_number(&rest);

    /* PyTorch's emit_nvtx adds more after a comma. */
    return number >= 0 && (!*rest || *rest == ',') ? number : STEP_NONE;
}
