"""What a program finds when it looks for MPI is the same with the preloaded wrappers as without."""

import sys

import pytest

from harness import PROGRAMS, lines_starting, mpirun, need, need_program, run, trace

# Uses MPI only if the process has it. The constructor looks before the probe's own has run.
OPTIONAL = r"""
#include <stdio.h>
extern int MPI_Init(int *, char ***) __attribute__((weak));
extern int MPI_Finalize(void) __attribute__((weak));
extern int MPI_Ibarrier(void *, void *) __attribute__((weak));
extern int PMPI_Init(int *, char ***) __attribute__((weak));
void *volatile table[] = {MPI_Finalize, MPI_Ibarrier, PMPI_Init};
static int early;
__attribute__((constructor)) static void look(void) { early = MPI_Init != 0; }
int ENTRY(void)
{
    printf("found %d %d %d %d %d\n", early, MPI_Init != 0, !!table[0], !!table[1], !!table[2]);
    return MPI_Init ? MPI_Init(0, 0) + MPI_Finalize() : 0;
}
"""
# As sequential builds of solvers bring along. It calls itself, too.
STUB = r"""
#include <stdio.h>
int MPI_Init(int *argc, char ***argv) { return puts("stub starts") < 0; }
int MPI_Barrier(int comm) { return puts("stub waits") < 0; }
int MPI_Finalize(void) { return MPI_Barrier(0); }
"""
SERIAL = """
int MPI_Init(int *, char ***), MPI_Finalize(void);
int work(void) { return MPI_Init(0, 0) + MPI_Finalize(); }
"""
PARALLEL = """
#include <mpi.h>
static char out[100000], in[100000];
int ENTRY(void)
{
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv(out, sizeof(out), MPI_BYTE, rank, 0, in, sizeof(in), MPI_BYTE, rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
"""
CALLER = "int work(void); int main(void) { return work(); }"
# Opens each module privately, in the first argument's mode, and then runs them in turn.
OPENER = """
#include <dlfcn.h>
int main(int argc, char **argv)
{
    void *modules[8];
    for (int i = 2; i < argc; i++)
        modules[i] = dlopen(argv[i], argv[1][0] == 'l' ? RTLD_LAZY : RTLD_NOW);
    for (int i = 2; i < argc; i++) {
        if (((int (*)(void))dlsym(modules[i], "work"))())
            return 1;
    }
    return 0;
}
"""


@pytest.fixture
def cc(tmp_path):
    need(PROGRAMS / "mpi_messages")

    def compile_it(name, source, *words, compiler="cc"):
        kind = ["-shared", "-fPIC", "-DENTRY=work"] if name.endswith(".so") else ["-DENTRY=main"]
        inputs = ["-xc", "-", "-xnone", "-Wl,--no-as-needed", *words, "-ldl"]
        run([need_program(compiler), "-w", *kind, "-o", name, *inputs], tmp_path, stdin=source)
        return tmp_path / name

    return compile_it


def as_untraced(tmp_path, command, output, ranks=None):
    launcher = mpirun(ranks) if ranks else []
    assert run([*launcher, *command], tmp_path).stdout == output
    result = trace(tmp_path, command, ranks=ranks)
    assert result.stdout == output
    return result


def mpi_calls(result):
    return [event["name"] for event in result.timeline.slices(cat="mpi")]


NOTHING = "found 0 0 0 0 0\n"
STUB_RUNS = "stub starts\nstub waits\n"
BINDINGS = ["-Wl,-z,lazy,--hash-style=sysv", "-Wl,-z,now,-z,relro"]


@pytest.mark.parametrize("options", [["-pie", "-fPIE"], ["-no-pie", "-fPIC"], ["-pg"]], ids=str)
def test_a_program_without_mpi_finds_no_weak_function(cc, tmp_path, options):
    as_untraced(tmp_path, [cc("program", OPTIONAL, *options)], NOTHING)


@pytest.mark.parametrize("binding", BINDINGS)
def test_nor_does_a_library_that_it_links_or_opens(cc, tmp_path, binding):
    library = cc("optional.so", OPTIONAL, binding)
    script = f"{cc('linked', CALLER, library)} && {cc('opener', OPENER)} lazy {library}"
    as_untraced(tmp_path, ["sh", "-c", script], NOTHING * 2)


def test_nor_does_dlsym(cc, tmp_path):
    script = "import ctypes; print([hasattr(ctypes.CDLL(None), n) for n in ('MPI_Init', 'puts')])"
    as_untraced(tmp_path, [sys.executable, "-c", script], "[False, True]\n")


def test_a_stub_library_offers_only_what_it_has_and_causes_no_warning(cc, tmp_path):
    program = cc("program", OPTIONAL, cc("stub.so", STUB))
    result = as_untraced(tmp_path, [program], "found 1 1 1 0 0\n" + STUB_RUNS)
    assert "MPI" not in result.stderr


def test_weak_functions_are_traced_where_there_is_mpi(cc, tmp_path):
    # The module that needs MPI is not the one that names its functions.
    module = cc("module.so", "", cc("optional.so", OPTIONAL), compiler="mpicc.openmpi")
    result = as_untraced(tmp_path, [cc("opener", OPENER), "now", module], "found 1 1 1 1 1\n", 1)
    assert mpi_calls(result) == ["MPI_Init", "MPI_Finalize"]


@pytest.mark.parametrize(("mode", "order"), [("lazy", 1), ("now", -1)])
def test_private_modules_each_keep_their_own_mpi_or_none(cc, tmp_path, mode, order):
    modules = {
        cc("serial.so", SERIAL, cc("stub.so", STUB)): STUB_RUNS,
        cc("parallel.so", PARALLEL, compiler="mpicc.openmpi"): "",
        cc("optional.so", OPTIONAL): NOTHING,
    }
    command = [cc("opener", OPENER), mode, *list(modules)[::order]]
    result = as_untraced(tmp_path, command, "".join(list(modules.values())[::order]), 1)
    assert set(mpi_calls(result)) == {"MPI_Init", "MPI_Sendrecv", "send", "MPI_Finalize"}


def test_functions_that_dlsym_finds_in_an_opened_mpi_are_traced(cc, tmp_path):
    module = cc("parallel.so", PARALLEL, compiler="mpicc.openmpi")
    script = f"""from ctypes import *
CDLL("{module}", RTLD_GLOBAL)
exit(CDLL(None).MPI_Init(None, None) + CDLL(None).MPI_Finalize())"""
    result = trace(tmp_path, [sys.executable, "-c", script], ranks=1)
    assert mpi_calls(result) == ["MPI_Init", "MPI_Finalize"]


def test_a_stub_in_front_of_open_mpi_is_left_alone(cc, tmp_path):
    program = cc("program", CALLER + SERIAL, cc("stub.so", STUB), compiler="mpicc.openmpi")
    assert "hides Open MPI's" in as_untraced(tmp_path, [program], STUB_RUNS).stderr


@pytest.mark.unsanitized("MPICH crashes under that runtime, even untraced", only="thread")
def test_mpich_is_not_taken_for_an_open_mpi_that_is_loaded_too(cc, tmp_path, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "self,posix")
    other = cc("other.so", "", compiler="mpicc.openmpi")
    opening = f"""#include <dlfcn.h>
    __attribute__((constructor)) static void load(void) {{ dlopen("{other}", RTLD_NOW); }}"""
    program = cc("program", opening + PARALLEL, compiler="mpicc.mpich")
    result = as_untraced(tmp_path, [program], "")
    assert "MPICH" in lines_starting("warning: MPI calls are not traced", result.stderr)[0]


TOOL = r"""
#include <mpi.h>
#include <stdio.h>
int MPI_Sendrecv(const void *out, int count, MPI_Datatype type, int to, int tag, void *in, int room,
                 MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, MPI_Status *status)
{
    printf("the tool saw %d bytes\n", count);
    return PMPI_Sendrecv(out, count, type, to, tag, in, room, in_type, from, in_tag, comm, status);
}
"""


def test_another_profiling_tool_sees_a_large_exchange(cc, tmp_path):
    tool = cc("tool.so", TOOL, compiler="mpicc.openmpi")
    program = cc("program", PARALLEL, tool, compiler="mpicc.openmpi")
    result = as_untraced(tmp_path, [program], "the tool saw 100000 bytes\n", 1)
    assert len(result.timeline.messages()) == 1
