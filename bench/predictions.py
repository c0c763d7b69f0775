"""Predictions, beside the runs that they predict."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from common import BIN, ROOT, Row, Words, mpirun, output_of

# Open MPI's handshakes queue behind the data that goes the other way, which on a limited link adds
# anything up to a transfer's own time. With these it sends around a ring, and without handshakes.
PLAIN_RING = (
    "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 4 "
    "--mca btl_tcp_eager_limit 4194304 --mca btl_tcp_max_send_size 4194304"
)


@dataclass
class RigJob:
    arguments: str
    slow: str = ""
    ranks: int = 4
    mpi_options: str = ""

    def step_ns(self, timeline: str, directory: Path) -> float:
        """Traces it, and returns the time of a step as the job itself measured it."""
        command: Words = [
            ROOT / "tests/rig/cluster",
            *(["--slow", f"{self.slow}:100mbit"] if self.slow else []),
            mpirun(self.ranks)[0],
            *f"-np {self.ranks} --map-by node --mca mpi_yield_when_idle 1".split(),
            *self.mpi_options.split(),
            *(BIN / "gpuagent", "-o", timeline, ROOT / "build/tests/bin/mpi_job"),
            *self.arguments.split(),
        ]
        return float(output_of(command, directory)["step_ns"])


def predicting(directory: Path) -> Iterator[Row]:
    """Predicts from one run, and then makes the change and runs again."""
    untargeted = "the same, with Open MPI's defaults"
    cases = {
        "a late rank fixed": (RigJob("data 100"), "--mend stragglers", RigJob("data")),
        "a chain's late rank fixed": (RigJob("chain 100"), "--mend stragglers", RigJob("chain")),
        "a slow host fixed": (RigJob("halo", "node3"), "--mend links", RigJob("halo")),
        "both fixed": (RigJob("halo 150 0", "node3"), "--mend all", RigJob("halo")),
        "2 ranks to 4 in a ring, on limited links": (
            RigJob("data", "all", 2, PLAIN_RING),
            "--scale-to 4",
            RigJob("data", "all", 4, PLAIN_RING),
        ),
        untargeted: (RigJob("data", "all", 2), "--scale-to 4", RigJob("data", "all", 4)),
    }
    for number, (what, (before, change, after)) in enumerate(cases.items()):
        before_ns = before.step_ns(f"before{number}.json", directory)
        command: Words = [BIN / "collector", "predict", f"before{number}.json", "--format=json"]
        [prediction] = output_of([*command, *change.split()], directory)["predictions"]
        after_ns = after.step_ns(f"after{number}.json", directory)
        error = prediction["step_ns"] / after_ns - 1
        yield Row(
            f"predict, {what}",
            f"{before_ns / 1e6:.0f} ms to {prediction['step_ns'] / 1e6:.0f}; "
            f"it took {after_ns / 1e6:.0f} ({error:+.1%})",
            "" if what == untargeted else "within 10%",
            what == untargeted or abs(error) <= 0.1,
        )


BENCHMARKS = (predicting,)
