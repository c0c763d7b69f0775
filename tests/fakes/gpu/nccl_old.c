/* Marks a call as NCCL does: in its own NVTX domain, and ended with a payload where that exists. */
#include <nvtx3/nvToolsExt.h>
#if __has_include(<nvtx3/nvToolsExtPayload.h>)
#include <nvtx3/nvToolsExtPayload.h>
#else
#define nvtxRangePopPayload(domain, payloads, count) nvtxDomainRangePop(domain)
#endif

int ncclGetVersion(int *version);

int main(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = "ncclCommInitRank"};
    int version;

    nvtxDomainRangePushEx(domain, &attributes);
    (void)nvtxRangePopPayload(domain, NULL, 0);
    return ncclGetVersion(&version);
}
