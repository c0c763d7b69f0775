/* Who this process is, as far as its launcher's environment variables tell. */
#ifndef BASE_JOB_H
#define BASE_JOB_H

#include <stdbool.h>
#include <stdint.h>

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

struct job_place job_place(void);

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
