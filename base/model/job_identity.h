/* Who this process is, as far as its launcher's environment variables tell. */
#ifndef BASE_MODEL_JOB_IDENTITY_H
#define BASE_MODEL_JOB_IDENTITY_H

#include "base/file.h"

#define JOB_NAME_BYTES 96

/* The most ranks of one job. Larger numbers in any input are refused. */
#define JOB_MAX_RANKS (1 << 20)

/* Set for a launcher that gpuagent runs, and so for its workers. */
#define JOB_LAUNCHER_VARIABLE "CLUSTERTRACE_LAUNCHER"

struct job_place {
    int rank;      /* -1 if no launcher gave one, and in torchrun itself */
    int size;      /* 0 if unknown */
    int attempt;   /* how often the job has been restarted */
    bool one_node; /* every rank is known to run here */
};

/* Hashes that are equal in all commands of one attempt of a job, or 0 where unknown. */
enum job_mark {
    JOB_MARK_LAUNCH, /* of what started all of them, and nothing else */
    JOB_MARK_PORT,   /* the rest are of the rendezvous, which two jobs may have in common */
    JOB_MARK_HOST_NAME,
    JOB_MARK_HOST_NUMBER,
    JOB_MARK_COUNT,
};

struct job_place job_place(void);

/* Whether no variable makes this one of several ranks. */
bool job_is_alone(void);

bool job_is_loopback(const char *host);

/* The host of a rendezvous as other hosts would name it: for a loopback address, this one. */
struct path job_meeting_host(const char *host);

/* Different for each run of mpirun or srun, if one has started exactly so many tasks; else 0. */
uint64_t job_launch_key(int tasks);

/* The same if mpirun or srun has started this very process; otherwise, as for a command that one of
 * a job's ranks runs, the size is 0. */
struct job_place job_place_as_task(void);

/* The same in all ranks of one job, and safe as part of a file name. */
void job_name(char name[JOB_NAME_BYTES]);

/* Likewise in all launchers of one job, which meet at `rendezvous`; NULL for one that is alone. */
void job_name_for_launcher(char name[JOB_NAME_BYTES], const char *rendezvous);

/* The same in all ranks of one Open MPI run, and different between runs; 0 elsewhere. */
uint64_t job_open_mpi_key(void);

/* The variable, or else its OMPI_ form, which mpirun forwards; NULL if neither has a value. */
const char *job_setting(const char *name);

#endif
