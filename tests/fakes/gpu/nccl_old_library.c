/* All that the probe sees of an NCCL without profiler plugins. */
int ncclGetVersion(int *version)
{
    *version = 22105;
    return 0;
}
