#include "agent/drain/dropped_detail.h"

#include "base/text.h"
#include "store/trim/drop_detail.h"

/* A gap counts in full if a window overlaps it at all, so merging keeps it within this fraction of
 * a window. */
#define GAPS_IN_A_WINDOW 128

void dropped_detail_add(struct dropped_detail *dropped, const Ct__Gap *gap, int64_t keep_ns)
{
    int64_t earliest_ns = gap->last_ns - keep_ns / GAPS_IN_A_WINDOW;

    dropped->until_ns = MAX(dropped->until_ns, gap->last_ns);
    for (size_t i = dropped->gaps.count; i-- && dropped->gaps.items[i].last_ns >= earliest_ns;) {
        Ct__Gap *earlier = &dropped->gaps.items[i];

        if (earlier->process == gap->process && earlier->first_ns >= earliest_ns &&
            earlier->first_ns <= gap->last_ns) {
            drop_detail_widen_gap(earlier, gap->first_ns, gap->last_ns, gap->events);
            return;
        }
    }
    /* If this fails, the note still reports the drop. */
    (void)ARRAY_PUSH(dropped->gaps, *gap);
}

void dropped_detail_forget(struct dropped_detail *dropped,
                           bool (*is_old)(const void *context, int64_t first_ns, int64_t last_ns),
                           const void *context)
{
    size_t kept = 0;

    for (size_t i = 0; i < dropped->gaps.count; i++) {
        const Ct__Gap *gap = &dropped->gaps.items[i];

        if (!is_old(context, gap->first_ns, gap->last_ns))
            dropped->gaps.items[kept++] = *gap;
    }
    dropped->gaps.count = kept;
}

struct error dropped_detail_describe(const struct dropped_detail *dropped, const char *host,
                                     int64_t keep_ns, int64_t end_ns)
{
    struct error cause = {"the rest was removed from its shared memory"}, text;

    if (dropped->cap_bytes >= 0)
        error_format(&cause,
                     "detail may take %s of its shared memory; record less, or enlarge /dev/shm, "
                     "which helps up to 2G",
                     text_bytes((double)dropped->cap_bytes).text);
    error_format(&text, "--keep-last was shortened from %s to %s on %s: %s",
                 text_duration((double)keep_ns).text,
                 text_duration((double)MAX(end_ns - dropped->until_ns, 0)).text, host,
                 cause.message);
    return text;
}

static bool is_inside(const void *context, int64_t first_ns, int64_t last_ns)
{
    const Ct__Window *window = context;

    return last_ns >= window->start_ns && first_ns <= window->end_ns;
}

void dropped_detail_report(struct dropped_detail *dropped, const Ct__Window *window,
                           int64_t keep_ns, struct batch_builder *batch)
{
    int64_t end_ns = MIN(window->end_ns, batch_builder_now_ns(batch));
    struct dropped_detail inside = {.cap_bytes = dropped->cap_bytes};

    if (dropped->until_ns > MAX(window->start_ns, end_ns - keep_ns) && dropped->until_ns <= end_ns)
        inside.until_ns = dropped->until_ns;
    for (const Ct__Gap *gap = dropped->gaps.items; gap != ARRAY_END(dropped->gaps); gap++) {
        if (!is_inside(window, gap->first_ns, gap->last_ns))
            continue;
        batch_builder_add_gap(batch, gap);
        inside.until_ns = MAX(inside.until_ns, gap->last_ns);
    }
    dropped_detail_forget(dropped, is_inside, window);
    if (!inside.until_ns)
        return;
    struct error text = dropped_detail_describe(&inside, batch->source.host, keep_ns, end_ns);

    batch_builder_add_note(batch, 0, text.message, false);
    if (inside.until_ns == dropped->until_ns)
        dropped->until_ns = 0;
}
