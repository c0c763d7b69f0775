/* Translates CUPTI's activity records into events. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_RECORDS_H
#define AGENT_PROBE_CUDA_RECORDS_H

#include <cupti_activity.h>

/* The first pass: notes what other records depend on, namely a call's id and time, a context's
 * device, or a device's UUID. Run it over a whole buffer before translating any of its records. */
void cupti_record_learn(const CUpti_Activity *record);

/* The second pass: records the event, and keeps no pointer into the record. A record without usable
 * times is counted as lost. One of a kind that the probe did not enable is ignored. */
void cupti_record_translate(const CUpti_Activity *record);

#endif
