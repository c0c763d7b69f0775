#include "agent/probe/cuda/late_work.h"

#include "agent/probe/capture.h"
#include "agent/probe/cuda/libraries/buffer_pool.h"
#include "base/array.h"
#include "base/buffer.h"
#include "base/clock.h"

/* Enough for about 30,000 kernels, which one launch of a large graph can have. */
#define MOST_BYTES ((size_t)4 << 20)

/* How long to wait for a call's record. It is written when the call returns, which is no later than
 * its work ends. But CUPTI may hold its buffer for any length of time, so the wait is measured
 * against the oldest buffer that CUPTI still has. */
#define CALL_TIMEOUT_NS (5 * NS_PER_S)

/* Followed by its packed fields, and then by its name unless that is a lasting label. */
struct held_work {
    size_t size_bytes; /* including what follows; a multiple of 8 */
    struct label *lasting_name;
    int64_t start_ns, end_ns, correlation;
    int64_t held_ns;
    uint64_t present;
    enum category category;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer held;

void late_work_hold(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields)
{
    size_t text_bytes = name->lasting ? 0 : strnlen(name->text, RING_MAX_TEXT_BYTES);
    size_t words = fields_packed_words(fields) + (text_bytes + 8) / 8;
    size_t size_bytes = sizeof(struct held_work) + words * 8;

    pthread_mutex_lock(&lock);
    bool fits = held.size + size_bytes < MOST_BYTES && buffer_reserve(&held, size_bytes);

    if (fits) {
        struct held_work *work = (struct held_work *)(held.data + held.size);

        *work = (struct held_work){.size_bytes = size_bytes,
                                   .lasting_name = name->lasting ? name : NULL,
                                   .start_ns = start_ns,
                                   .end_ns = end_ns,
                                   .correlation = fields->value[FIELD_CORRELATION],
                                   .held_ns = clock_now_ns(),
                                   .present = fields->present,
                                   .category = category};
        char *text = (char *)fields_pack(fields, (int64_t *)(work + 1));

        *(char *)mempcpy(text, name->text, text_bytes) = '\0';
        held.size += size_bytes;
    }
    pthread_mutex_unlock(&lock);
    if (!fits)
        recorder_slice(category, name, start_ns, end_ns, fields);
}

/* Passes the work to the recorder, which drops it if it belongs to no window. */
static void offer(const struct held_work *work)
{
    struct fields fields;

    fields.present = 0;
    struct label copied_name = {
        .text = (const char *)fields_unpack(&fields, work->present, (const int64_t *)(work + 1))};

    recorder_slice(work->category, work->lasting_name ? work->lasting_name : &copied_name,
                   work->start_ns, work->end_ns, &fields);
}

bool late_work_resolve(void)
{
    int64_t now_ns = clock_now_ns(), oldest_buffer_ns = buffer_pool_oldest_ns();
    int64_t given_up_ns = MIN(now_ns, oldest_buffer_ns) - CALL_TIMEOUT_NS;
    size_t kept_bytes = 0;

    pthread_mutex_lock(&lock);
    for (size_t at = 0; at < held.size;) {
        const struct held_work *work = (const struct held_work *)(held.data + at);
        size_t size_bytes = work->size_bytes;

        if (!capture_needs_call(work->start_ns, work->correlation)) {
            offer(work);
        } else if (work->held_ns > given_up_ns) {
            memmove(held.data + kept_bytes, work, size_bytes);
            kept_bytes += size_bytes;
        }
        at += size_bytes;
    }
    held.size = kept_bytes;
    if (!kept_bytes)
        buffer_free(&held);
    pthread_mutex_unlock(&lock);
    return kept_bytes;
}
