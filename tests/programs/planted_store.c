/* planted_store MARKS LIBRARY TRIM STEPS CAP_KIB [LATE_STEPS]: writes one made-up run twice, into
 * whole.store and, trimming as it goes, into trimmed.store. It prints the bytes that the trims
 * read.
 *
 * MARKS is numbered, plain or none. LIBRARY is mpi, or nccl for a job whose GPUs never idle. TRIM
 * is store; spool, to reduce the first half of rank 0's batches to their steps; or keep-last, to
 * record only the last steps' work. Rank 1 is late in the first LATE_STEPS. Each rank has a node of
 * its own, whose batches end in the middle of steps. */
#include <sys/stat.h>

#include "agent/drain/batch_builder.h"
#include "base/model/nccl_events.h"
#include "base/text.h"
#include "store/trim/size_cap.h"
#include "tests/programs/cases.h"

#define RANKS 3
#define RELEASED_STEPS 20
#define SEGMENT_BYTES 16384
#define TRANSFER_NS (10 * NS_PER_US)
#define JITTER_NS (10 * NS_PER_US)
#define LATE_NS (500 * NS_PER_US)

/* A step's collectives, with the work before each. */
static const struct {
    int64_t work_ns, bytes;
} phases[] = {{800 * NS_PER_US, 1 << 20}, {200 * NS_PER_US, 1 << 20}, {100 * NS_PER_US, 1 << 18}};

static struct node {
    struct batch_builder draft;
    Ct__Process process;
    struct segment_writer *writers[2];
    int64_t rows;
} nodes[RANKS];

static struct error err;
static bool uses_nccl, holds_back;

static int64_t random_below(int64_t limit)
{
    return random() % limit;
}

static void finish_batch(struct node *node)
{
    struct buffer bytes = {0};

    node->draft.holds_back = holds_back;
    EXPECT(batch_builder_finish(&node->draft, CT__ORIGIN__ORIGIN_AGENT, &bytes, &err) == 0);
    for (size_t i = 0; i < ARRAY_LEN(node->writers); i++)
        EXPECT(segment_writer_append(node->writers[i], &bytes, NULL, &err) == 0);
    buffer_free(&bytes);
    batch_builder_list(&node->draft, &node->process);
}

static uint32_t name_of(struct node *node, const char *name)
{
    return string_table_add_string(columns_writer_names(node->draft.columns), name);
}

static void add(struct node *node, uint64_t id, const char *name, struct event event)
{
    event.name = name_of(node, name);
    if (event.category == CATEGORY_NCCL)
        fields_set(&event.fields, FIELD_FUNCTION, name_of(node, "AllReduce"));
    batch_builder_add_event(&node->draft, 0, id, &event);
    if (++node->rows % (401 + 50 * (node - nodes)) == 0)
        finish_batch(node);
}

static struct event slice(enum category category, int64_t start_ns, int64_t end_ns)
{
    return (struct event){start_ns, end_ns, .category = category, .shape = SHAPE_SLICE};
}

static void add_half(struct node *node, uint64_t id, const char *name, struct event whole,
                     enum shape shape)
{
    whole.shape = shape;
    whole.start_ns = whole.end_ns = shape == SHAPE_OPEN ? whole.start_ns : whole.end_ns;
    add(node, id, name, whole);
}

static void add_work(struct node *node, int64_t start_ns, int64_t end_ns)
{
    struct event work =
        slice(uses_nccl ? CATEGORY_KERNEL : CATEGORY_USER_ANNOTATION, start_ns, end_ns);

    fields_set(&work.fields, FIELD_PAYLOAD, random());
    if (!holds_back)
        add(node, 0, "gemm", work);
}

static void add_collective(struct node *node, int64_t number, int64_t start_ns, int64_t end_ns)
{
    struct event call = slice(CATEGORY_MPI, start_ns, end_ns);
    struct event kernel = slice(CATEGORY_KERNEL, start_ns, end_ns);

    fields_set(&call.fields, FIELD_OP, OP_ALLREDUCE);
    fields_set(&call.fields, FIELD_GROUP, GROUP_WORLD_MASK);
    fields_set(&call.fields, FIELD_GROUP_SIZE, RANKS);
    fields_set(&call.fields, FIELD_SEQ, number);
    fields_set(&call.fields, FIELD_BYTES, phases[(size_t)number % ARRAY_LEN(phases)].bytes);
    if (!uses_nccl) {
        add_half(node, 2 * (uint64_t)number + 1, "MPI_Allreduce", call, SHAPE_OPEN);
        add_half(node, 2 * (uint64_t)number + 1, "MPI_Allreduce", call, SHAPE_CLOSE);
        return;
    }
    call.category = CATEGORY_NCCL;
    call.start_ns = start_ns - 2 * NS_PER_US;
    call.end_ns = start_ns;
    fields_set(&call.fields, FIELD_ENQUEUED, 1);
    fields_set(&call.fields, FIELD_GROUP_RANK, node - nodes);
    fields_set(&call.fields, FIELD_OPERATION, (number + 1) << OPERATION_PLACE_BITS);
    fields_set(&kernel.fields, FIELD_CORRELATION, number + 1);
    add(node, 0, NCCL_ENQUEUE, call);
    add(node, 0, "ncclDevKernel_AllReduce", kernel);
}

static void mark_step(const char *marks, int64_t step, int64_t now_ns, enum shape shape)
{
    struct path name = strcmp(marks, "plain") ? path_format("step %lld", (long long)step + 7)
                                              : path_format("train_step");

    for (int rank = 0; rank < RANKS && strcmp(marks, "none") != 0; rank++)
        add_half(&nodes[rank], 2 * (uint64_t)step + 2, name.text,
                 slice(CATEGORY_USER_ANNOTATION, now_ns, now_ns), shape);
}

/* Returns its end. Every hundredth takes longer on all ranks. */
static int64_t add_step(int64_t step, int64_t now_ns, bool is_late)
{
    for (size_t phase = 0; phase < ARRAY_LEN(phases); phase++) {
        int64_t ready_ns[RANKS], end_ns = 0;

        for (int rank = 0; rank < RANKS; rank++) {
            ready_ns[rank] = now_ns + phases[phase].work_ns + random_below(JITTER_NS);
            if (phase == 0 && step % 100 == 99)
                ready_ns[rank] += NS_PER_MS;
            if (phase == 0 && rank == 1 && is_late)
                ready_ns[rank] += LATE_NS;
            end_ns = MAX(end_ns, ready_ns[rank] + TRANSFER_NS);
        }
        for (int rank = 0; rank < RANKS; rank++) {
            add_work(&nodes[rank], now_ns, ready_ns[rank]);
            add_collective(&nodes[rank], step * (int64_t)ARRAY_LEN(phases) + (int64_t)phase,
                           ready_ns[rank], end_ns);
        }
        now_ns = end_ns;
    }
    return now_ns;
}

static void release_detail(int64_t from_ns)
{
    Ct__Window window = CT__WINDOW__INIT;

    window.is_recall = true;
    window.start_ns = from_ns;
    window.end_ns = from_ns + NS_PER_S;
    for (int rank = 0; rank < RANKS; rank++) {
        batch_builder_add_window(&nodes[rank].draft, &window);
        finish_batch(&nodes[rank]);
    }
    holds_back = false;
}

static struct segment_writer *open_store(const char *store)
{
    struct segment_writer *writer = NULL;

    EXPECT(mkdir(store, 0700) == 0);
    EXPECT(segment_writer_open(store, SEGMENT_BYTES, false, &writer, &err) == 0);
    return writer;
}

static uint32_t last_segment(const char *store)
{
    uint32_t *files = NULL;
    size_t count = 0;

    EXPECT(segment_list(store, &files, &count, &err) == 0);
    uint32_t last = count ? files[count - 1] : 0;

    free(files);
    return last;
}

static int64_t bytes_read(void)
{
    char text[512];

    file_read_text("/proc/self/io", text, sizeof(text));
    return text_number_after(text, "rchar: ");
}

static void start_nodes(struct segment_writer *whole, struct segment_writer *trimmed)
{
    for (int rank = 0; rank < RANKS; rank++) {
        struct node *node = &nodes[rank];

        EXPECT(batch_builder_init(&node->draft, "planted", &err) == 0);
        ct__process__init(&node->process);
        node->process.id = node->process.pid = (uint32_t)rank + 1;
        node->process.rank = rank;
        node->process.size = RANKS;
        node->writers[0] = whole;
        node->writers[1] = trimmed;
        batch_builder_list(&node->draft, &node->process);
    }
}

int main(int argc, char **argv)
{
    EXPECT(argc >= 6);
    bool trims_spool = !strcmp(argv[3], "spool");
    int64_t steps = strtoll(argv[4], NULL, 10), cap_bytes = strtoll(argv[5], NULL, 10) << 10;
    int64_t late_steps = argc > 6 ? strtoll(argv[6], NULL, 10) : 0, now_ns = clock_now_ns();
    struct segment_writer *whole = open_store("whole.store"),
                          *trimmed = open_store("trimmed.store");
    struct segment_writer *spool = trims_spool ? open_store("node.spool") : NULL;
    uint32_t trimmed_at = 0;

    uses_nccl = !strcmp(argv[2], "nccl");
    holds_back = !strcmp(argv[3], "keep-last");
    start_nodes(whole, trimmed);
    nodes[0].writers[1] = spool ? spool : trimmed;
    for (int64_t step = 0; step < steps; step++) {
        if (holds_back && step == steps - RELEASED_STEPS)
            release_detail(now_ns);
        mark_step(argv[1], step, now_ns, SHAPE_OPEN);
        now_ns = add_step(step, now_ns, step < late_steps);
        mark_step(argv[1], step, now_ns, SHAPE_CLOSE);
        if (!spool && step % 64 == 0 && last_segment("trimmed.store") > trimmed_at) {
            trimmed_at = last_segment("trimmed.store");
            EXPECT(size_cap_enforce("trimmed.store", cap_bytes, &err) >= 0);
        }
    }
    for (int rank = 0; rank < RANKS; rank++) {
        nodes[rank].process.end = CT__END__END_EXIT;
        finish_batch(&nodes[rank]);
        batch_builder_free(&nodes[rank].draft);
    }
    for (uint32_t file = spool ? last_segment("node.spool") / 2 : 0; file > 0; file--)
        EXPECT(size_cap_thin_to_steps("node.spool", file, CT__GAP_CAUSE__GAP_SPOOL_FULL, &err) ==
               0);
    segment_writer_close(whole);
    segment_writer_close(trimmed);
    segment_writer_close(spool);
    printf("%lld\n", (long long)bytes_read());
    return 0;
}
