/* Works out a process's rank and job from the environment variables of its launcher: mpirun, srun,
 * torchrun or the user. */
#ifndef BASE_MODEL_JOB_IDENTITY_H
#define BASE_MODEL_JOB_IDENTITY_H

#include "base/file.h"

#define JOB_NAME_BYTES 96

/* The most ranks of one job. Larger numbers in any input are refused. */
#define JOB_MAX_RANKS (1 << 20)

/* Set when gpuagent runs a launcher, and inherited by the launcher's workers. */
#define JOB_LAUNCHER_VARIABLE "CLUSTERTRACE_LAUNCHER"

/* A process's place in its job. */
struct job_place {
    int rank;      /* -1 if no launcher gave one, and in torchrun itself */
    int size;      /* the number of ranks; 0 if unknown */
    int attempt;   /* how often the job has been restarted */
    bool one_node; /* all ranks are known to run on this node */
};

/* Hashes that help to tell whether two commands belong to the same attempt of a job. Each is equal
 * in all its commands, or 0 if unknown. */
enum job_mark {
    JOB_MARK_LAUNCH, /* identifies the launcher run that started them all */
    JOB_MARK_PORT,   /* the rest describe the rendezvous, which two jobs may share */
    JOB_MARK_HOST_NAME,
    JOB_MARK_HOST_NUMBER,
    JOB_MARK_COUNT,
};

struct job_place job_place(void);

/* Whether the environment shows no sign that this process is one of several ranks. */
bool job_is_alone(void);

bool job_is_loopback(const char *host);

/* The name by which other hosts know a rendezvous host. A loopback address becomes this host's
 * name. */
struct path job_rendezvous_host(const char *host);

/* An id of this run of mpirun or srun, if that started exactly `tasks` tasks; otherwise 0. */
uint64_t job_launch_key(int tasks);

/* The rank and size from mpirun or srun, if it started this very process. Otherwise, as for a
 * command that one of the ranks runs, the size is 0. */
struct job_place job_place_as_task(void);

/* The job's name. It is the same in all its ranks, and safe to use in a file name. */
void job_name(char name[JOB_NAME_BYTES]);

/* The same for the launchers of a job, which meet at `rendezvous`. That is NULL for a single
 * launcher. */
void job_name_for_launcher(char name[JOB_NAME_BYTES], const char *rendezvous);

/* An id that is the same in all ranks of one Open MPI run, and differs between runs. 0 outside Open
 * MPI. */
uint64_t job_open_mpi_key(void);

/* Reads an environment variable, or else OMPI_ plus its name, which mpirun forwards to other nodes.
 * NULL if both are unset or empty. */
const char *job_setting(const char *name);

#endif
