#include "merge/comm_kernels.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"

#define NCCL "nccl"
#define MAX_NAME_BYTES 256
#define MAX_LINE_BYTES 1024

/* `pattern` is a shell pattern, in which @(a|b) is either. It must match the end of the function's
 * name, from its start or from that of a namespace. */
struct kernel_pattern {
    const char *library;
    enum kernel_role role;
    enum op op;
    const char *pattern;
};

/* One of the user's rows. Its texts are ids in comm_kernels.texts. */
struct comm_kernel_row {
    uint32_t library, pattern;
    enum kernel_role role;
    enum op op;
};

#define COMPUTES ROLE_COMPUTES, OP_NONE
#define MOVES(op) ROLE_MOVES, OP_##op
#define BARRIER ROLE_WAITS, OP_BARRIER
#define WAITS ROLE_WAITS, OP_COLLECTIVE

#define DEEP_EP "@(deep_ep|dpsk::ep)::?(*::)"

/* The first row that matches wins. The kinds follow from the names in each project's source. */
static const struct kernel_pattern built_in[] = {
    {"deep_ep", MOVES(ALLTOALL), DEEP_EP "?(hybrid_)@(dispatch|combine)?(_impl)"},
    {"deep_ep", MOVES(COLLECTIVE), DEEP_EP "@(pp_send|pp_recv|engram_fetch)_impl"},
    {"deep_ep", BARRIER, DEEP_EP "@(notify_dispatch|cached_notify*|barrier?(_impl))"},
    {"deep_ep", BARRIER, DEEP_EP "clean_low_latency_buffer"},
    {"deep_ep", WAITS, DEEP_EP "engram_fetch_wait_impl"},

    {"hybrid_ep", MOVES(ALLTOALL), "hybrid_ep::@(dispatch|combine)_kernel"},
    {"hybrid_ep", MOVES(ALLGATHER), "ag_nvl_kernel"},
    {"hybrid_ep", BARRIER, "hybrid_ep::@(device|rdma)_sync_kernel"},

    {"nccl_ep", MOVES(ALLTOALL), "nccl_ep::?(*::)@(dispatch|combine)"},
    {"nccl_ep", COMPUTES, "nccl_ep::*"},

    {"nvshmem", MOVES(ALLTOALL), "alltoall_*on_stream_kernel*"},
    {"nvshmem", MOVES(BROADCAST), "broadcast_*on_stream_kernel*"},
    {"nvshmem", MOVES(ALLGATHER), "fcollect_*on_stream_kernel*"},
    {"nvshmem", MOVES(ALLREDUCE), "rdxn_*on_stream_kernel*"},
    {"nvshmem", MOVES(REDUCE_SCATTER), "reducescatter_*on_stream_kernel*"},
    {"nvshmem", MOVES(COLLECTIVE), "nvshmemi_proxy_rma_*"},
    {"nvshmem", BARRIER, "@(barrier|sync)_on_stream_kernel*"},
    {"nvshmem", WAITS, "nvshmemi_@(*wait_until*|signal_op_kernel|proxy_quiet_entrypoint)"},

    /* PyTorch's symmetric memory. */
    {"torch", MOVES(ALLREDUCE), "*@(_shot|multimem)_all_reduce*"},
    {"torch", MOVES(ALLGATHER), "multimem_all_gather*"},
    {"torch", MOVES(REDUCE), "multimem_one_shot_reduce_kernel"},
    {"torch", BARRIER, "symmetric_memory::?(*::)?(multimem_)barrier_kernel"},
    {"torch", WAITS, "symmetric_memory::?(*::)@(put|wait)_signal_kernel"},
    {"torch", MOVES(ALLTOALL), "nvshmem_extension::?(*::)allToAllV*"},
    {"torch", MOVES(REDUCE), "nvshmem_extension::?(*::)tile_reduce_kernel"},
    {"torch", BARRIER, "nvshmem_extension::?(*::)exchangeSplitAndOffset*"},
    {"torch", MOVES(ALLTOALL), "nccl_extension::?(*::)all_to_all_lsa_kernel"},
    {"torch", MOVES(REDUCE_SCATTER), "nccl_extension::?(*::)reduce_scatter_offset_kernel"},
    {"torch", MOVES(COLLECTIVE), "nccl_extension::?(*::)lsa_@(put|put_signal|get)_kernel"},
    {"torch", WAITS, "nccl_extension::?(*::)nccl_wait_for_signal_kernel"},

    {"vllm", MOVES(ALLREDUCE), "*cross_device_reduce*"},

    /* FlashInfer has these from TensorRT-LLM, in other namespaces. */
    {"trtllm", MOVES(ALLREDUCE), "?(moereduce_|moefinalize_)allreduce_fusion_kernel_*"},
    {"trtllm", MOVES(ALLREDUCE), "@(one|two)@(ShotAllReduce|shotAllreduce?(Fusion))Kernel"},
    {"trtllm", MOVES(ALLREDUCE), "*_all_reduce_norm_kernel"},
    {"trtllm", MOVES(ALLTOALL), "@(moeAllToAll|moeA2ADispatch|moeA2ACombine)Kernel"},
    {"trtllm", WAITS, "rmsNormLamport"},
    {"flashinfer", MOVES(NONE), "@(mixed_comm|pcie_ipc)::*"},
    {"flashinfer", MOVES(ALLTOALL), "ulysses::*"},

    /* Transformer Engine. */
    {"userbuffers", MOVES(REDUCE_SCATTER), "userbuffers_fp16_sum_inplace_gpu*_rs*"},
    {"userbuffers", MOVES(ALLGATHER), "userbuffers_fp16_sum_inplace_gpu*_ag*"},
    {"userbuffers", MOVES(ALLREDUCE), "userbuffers_fp16_sum_inplace_gpu*"},
    {"userbuffers", MOVES(COLLECTIVE), "kuserbuffers_@(pushsend*|pullrecv)"},
    {"userbuffers", WAITS, "kuserbuffers_@(pushrecv|pullsend|inc)"},

    {"mscclpp", MOVES(NONE), "mscclpp::?(*::)@(executionKernel|all@(reduce|gather)*)"},
    {"mscclpp", COMPUTES, "mscclpp::*"},

    {"pplx", MOVES(ALLTOALL), "@(dispatch|combine)Kernel"},

    {NCCL, MOVES(NONE), "*@(nccl|rccl|msccl)*"},

    /* Named after its collective, as in QuickReduce and in MSCCL++ before it had namespaces. */
    {"other", MOVES(ALLREDUCE), "[aA]ll?(_)[rR]educe*"},
    {"other", MOVES(ALLGATHER), "[aA]ll?(_)[gG]ather*"},
    {"other", MOVES(ALLTOALL), "[aA]ll?(_)[tT]o?(_)[aA]ll*"},
    {"other", MOVES(REDUCE_SCATTER), "[rR]educe?(_)[sS]catter*"},
};

void comm_kernels_free(struct comm_kernels *kernels)
{
    free(kernels->added.items);
    string_table_free(&kernels->texts);
    free(kernels->known.items);
    id_cache_free(&kernels->by_name);
}

static bool parse_kind(const char *kind, struct comm_kernel_row *row)
{
    int op = op_find(kind);

    if (!strcmp(kind, "compute"))
        return true;
    if (op == OP_WAIT || op == OP_BARRIER)
        row->role = ROLE_WAITS;
    else
        row->role = ROLE_MOVES;
    row->op = op == OP_WAIT || op == OP_SEND || op == OP_RECV ? OP_COLLECTIVE : (enum op)op;
    return op_family(row->op) == FAMILY_COLLECTIVE;
}

static int add_line(struct comm_kernels *kernels, char *line, struct error *err)
{
    const char *const blanks = " \t\r\n";
    struct comm_kernel_row row = {0};
    char *rest;

    line[strcspn(line, "#")] = '\0';
    const char *library = strtok_r(line, blanks, &rest);
    const char *kind = strtok_r(NULL, blanks, &rest);
    const char *pattern = strtok_r(NULL, blanks, &rest);

    if (!library)
        return 0;
    if (!pattern || strtok_r(NULL, blanks, &rest))
        return error_set(err, -EINVAL,
                         "write a library, a kind and a pattern, such as "
                         "'my_moe alltoall my_moe::dispatch*'");
    if (!parse_kind(kind, &row))
        return error_set(err, -EINVAL,
                         "'%s' is no kind of kernel; write a collective such as allreduce, "
                         "alltoall or barrier, or send, recv, wait or compute",
                         kind);
    row.library = string_table_add_string(&kernels->texts, library);
    row.pattern = string_table_add_string(&kernels->texts, pattern);
    return row.library && row.pattern && ARRAY_PUSH(kernels->added, row) ? 0 : error_no_memory(err);
}

int comm_kernels_read(struct comm_kernels *kernels, const char *path, struct error *err)
{
    FILE *file = fopen(path, "re");
    char line[MAX_LINE_BYTES];
    struct error cause;
    int rc = 0;

    for (int number = 1; file && rc == 0 && fgets(line, sizeof(line), file); number++) {
        if (strchr(line, '\n') || feof(file))
            rc = add_line(kernels, line, &cause);
        else
            rc = error_set(&cause, -EINVAL, "it is too long, or is not text");
        if (rc < 0)
            error_format(err, "%s, line %d: %s", path, number, cause.message);
    }
    if (!file || ferror(file))
        rc = error_set(err, -EIO, "cannot read %s, which " COMM_KERNELS_VARIABLE " names: %s", path,
                       strerror(errno));
    if (file)
        fclose(file);
    return rc;
}

/* Joins the identifiers that a mangled name begins with. Unlike a demangler, this also reads a name
 * that was cut short or given a suffix. */
static void name_of_mangled(const char *mangled, char name[MAX_NAME_BYTES])
{
    bool is_nested = *mangled == 'N';
    size_t used = 0;

    *name = '\0';
    mangled += is_nested;
    do {
        mangled += *mangled == 'L'; /* a static function */
        int64_t size = text_take_number(&mangled);

        if (size <= 0)
            return;
        int length = (int)strnlen(mangled, (size_t)MIN(size, MAX_NAME_BYTES));

        used += (size_t)snprintf(name + used, MAX_NAME_BYTES - used, "%s%.*s", used ? "::" : "",
                                 length, mangled);
        mangled += length;
    } while (is_nested && used < MAX_NAME_BYTES);
}

/* Drops the template arguments and parameters, and a suffix such as ROCm's ".kd". */
static void name_of_plain(const char *plain, char name[MAX_NAME_BYTES])
{
    size_t used = 0;
    int depth = 0;

    for (; *plain && used + 1 < MAX_NAME_BYTES; plain++) {
        bool ends_name = *plain == '(' && !text_after(plain, "(anonymous namespace)");

        if (!depth && (ends_name || *plain == '.' || text_after(plain, " [")))
            break;
        depth += *plain == '<';
        if (!depth)
            name[used++] = *plain;
        depth -= depth && *plain == '>';
    }
    name[used] = '\0';
}

static bool matches(const char *pattern, const char *name)
{
    for (const char *at = name; *at; at++) {
        bool begins_word = at == name || ((at[-1] == ':' || at[-1] == ' ') && *at != ':');

        if (begins_word && !fnmatch(pattern, at, FNM_EXTMATCH))
            return true;
    }
    return false;
}

/* The user's rows, and then the built-in ones. */
static struct kernel_pattern row_at(const struct comm_kernels *kernels, size_t index)
{
    if (index >= kernels->added.count)
        return built_in[index - kernels->added.count];
    const struct comm_kernel_row *row = &kernels->added.items[index];

    return (struct kernel_pattern){string_table_get(&kernels->texts, row->library), row->role,
                                   row->op, string_table_get(&kernels->texts, row->pattern)};
}

static struct comm_kernel classify(const struct comm_kernels *kernels, const char *full_name)
{
    char name[MAX_NAME_BYTES];

    if (text_after(full_name, "_Z"))
        name_of_mangled(full_name + strlen("_Z"), name);
    else
        name_of_plain(full_name, name);
    for (size_t i = 0; i < kernels->added.count + ARRAY_LEN(built_in); i++) {
        struct kernel_pattern row = row_at(kernels, i);
        struct comm_kernel kernel = {row.role, row.op, 0, 0};

        if (!matches(row.pattern, name))
            continue;
        if (!strcmp(row.library, NCCL))
            return kernel;
        const char *last_word = name + strlen(name);

        while (last_word > name && last_word[-1] != ':' && last_word[-1] != ' ')
            last_word--;
        kernel.function = (uint32_t)hash_string(last_word) | 1;
        kernel.series =
            (uint32_t)hash_string(row.op == OP_COLLECTIVE ? last_word : row.library) | 1;
        return kernel;
    }
    return (struct comm_kernel){0};
}

struct comm_kernel comm_kernels_find(struct comm_kernels *kernels, const struct string_table *names,
                                     uint32_t id, bool *failed)
{
    uint32_t *number = id_cache_at(&kernels->by_name, id);

    if (number && !*number) {
        struct comm_kernel kernel = classify(kernels, string_table_get(names, id));

        if (kernel.role == ROLE_COMPUTES)
            *number = COMM_KERNELS_COMPUTES;
        else if (ARRAY_PUSH(kernels->known, kernel))
            *number = (uint32_t)kernels->known.count;
    }
    *failed |= !number || !*number;
    if (!number || !*number || *number == COMM_KERNELS_COMPUTES)
        return (struct comm_kernel){0};
    return kernels->known.items[*number - 1];
}
