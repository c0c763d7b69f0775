/* Lends CUPTI the buffers that it fills with records, and reads those that it hands back. CUPTI
 * does both on any thread, also the job's, so both keep errno. */
#ifndef AGENT_PROBE_CUDA_DELIVERY_H
#define AGENT_PROBE_CUDA_DELIVERY_H

#include <stdbool.h>

#include "base/error.h"

/* Must precede the enabling of any kind of record. */
int cupti_delivery_start(struct error *err);

/* Reads what CUPTI holds, without waiting for the GPU. Unless forced, CUPTI keeps each buffer that
 * has an unfinished record; if forced, those records are lost. */
void cupti_delivery_flush(bool forced);

#endif
