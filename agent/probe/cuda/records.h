/* Turns CUPTI's activity records into events. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_RECORDS_H
#define AGENT_PROBE_CUDA_RECORDS_H

#include <cupti_activity.h>

/* Takes from a record what others depend on: its call's id and time, a context's device or a
 * device's UUID. Do this for all of a buffer before translating any of it. */
void cupti_record_learn(const CUpti_Activity *record);

/* Keeps no pointer into the record. One without usable times is counted as lost, and one of a kind
 * that the probe did not ask for is ignored. */
void cupti_record_translate(const CUpti_Activity *record);

#endif
