/* Checks that the job uses Open MPI, the only MPI whose calls the probe can record. */
#include <dlfcn.h>
#include <string.h>

#include "agent/doctor/program.h"
#include "base/array.h"

/* MPICH's MPI_MAX_LIBRARY_VERSION_STRING, which is the largest. */
#define VERSION_BYTES 8192

static const char *const stems[] = {"libmpi", "libmpich", "libmpi_cray", "libmpi_ibm"};

/* Open MPI's first, then those of MPICH and its relatives. */
static const char *const sonames[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};

/* Gets the library's name and version. The MPI standard allows this call before MPI_Init. */
static void describe(void *library, char text[VERSION_BYTES])
{
    int (*get_version)(char *, int *) = dlsym(library, "MPI_Get_library_version");
    int size;

    if (!get_version || get_version(text, &size) != 0)
        memcpy(text, "an MPI", sizeof("an MPI"));
    text[strcspn(text, ",\n")] = '\0';
    for (char *tab = text; (tab = strchr(tab, '\t'));)
        *tab = ' ';
}

static struct check_result judge(void *library, bool linked)
{
    enum check_verdict if_unusable = linked ? VERDICT_FAILED : VERDICT_WARNING;
    const char *path = program_library_path(library);
    char version[VERSION_BYTES] = "";

    describe(library, version);
    if (!dlsym(library, "ompi_mpi_comm_world"))
        return check_result(if_unusable,
                            "%s (%s) is not Open MPI, so its calls are not recorded; build the "
                            "program with Open MPI's `mpicc`, or leave mpi out of --trace",
                            version, path);
    if (!HAVE_MPI)
        return check_result(if_unusable, "this build lacks MPI, so no MPI calls are recorded; "
                                         "install libopenmpi-dev and build it again");
    return check_result(VERDICT_OK, "%s, %s", version, path);
}

struct check_result check_mpi(const struct checked_run *plan)
{
    for (size_t i = 0; i < ARRAY_LEN(stems); i++) {
        struct path linked = program_linked_library(plan, stems[i]);

        if (!linked.text[0])
            continue;
        void *library = dlopen(linked.text, RTLD_LAZY);

        if (library)
            return judge(library, true);
        return check_result(VERDICT_FAILED, "cannot load MPI (%s); see what `ldd %s` lacks",
                            dlerror(), plan->program);
    }
    for (size_t i = 0; i < ARRAY_LEN(sonames); i++) {
        void *library = dlopen(sonames[i], RTLD_LAZY);

        if (library)
            return judge(library, false);
    }
    return check_result(VERDICT_SKIPPED, "no MPI is on the library path");
}
