/* How the settings that can slow a whole job are recorded, for the report to compare its ranks. */
#ifndef BASE_MODEL_SETTINGS_H
#define BASE_MODEL_SETTINGS_H

/* The names of a host's samples, each followed by " is " and the value. */
#define SETTING_GPU_MODEL "GPU model"
#define SETTING_GPU_DRIVER "GPU driver"

/* FIELD_SETTINGS has a line NAME=VALUE for each of these that is set: NCCL's version, and then
 * variables. They choose NCCL's transport or algorithm. No other variable is ever recorded, since
 * the environment holds secrets. The manual lists them too. */
static const char *const nccl_settings[] = {
    "NCCL version",        "NCCL_ALGO",          "NCCL_BUFFSIZE",
    "NCCL_COLLNET_ENABLE", "NCCL_CROSS_NIC",     "NCCL_IB_DISABLE",
    "NCCL_IB_GID_INDEX",   "NCCL_IB_HCA",        "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_IB_SL",          "NCCL_IB_TC",         "NCCL_MAX_NCHANNELS",
    "NCCL_MIN_NCHANNELS",  "NCCL_NET",           "NCCL_NET_GDR_LEVEL",
    "NCCL_NET_PLUGIN",     "NCCL_NVLS_ENABLE",   "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",      "NCCL_PROTO",         "NCCL_PXN_DISABLE",
    "NCCL_SHM_DISABLE",    "NCCL_SOCKET_IFNAME",
};

#endif
