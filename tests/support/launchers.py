"""Starts jobs on the rig under torchrun and Slurm."""

import os
import shlex
import shutil

import pytest

from harness import on_rig, report_of


def on_node(node, variables, *command):
    words = [f"{name}={value}" for name, value in variables.items()] + [str(w) for w in command]
    return f'on {node} {shlex.quote(shlex.join(["env", *words]))} & pids="${{pids-}} $!"\n'


def ranks_of(report):
    return [(rank["rank"], rank["host"], rank["end"]) for rank in report["ranks"]]


def attempt(directory, number):
    return report_of(directory / "cluster_trace.store", options=["--attempt", str(number)])


SLURM_CONF = """
ClusterName=rig
SlurmctldHost=head
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/node/slurmd
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile=/run/node/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
START_SLURM = """
export SLURM_CONF=$F/slurm.conf
head -c 64 /dev/urandom >$F/munge.key; chmod 600 $F/munge.key
munged --force --socket $F/munge.socket --key-file $F/munge.key --pid-file $F/munge.pid \\
    --log-file $F/munge.log --seed-file $F/munge.seed 2>/dev/null
slurmctld
for node in node1 node2; do on $node SLURM_CONF=$SLURM_CONF slurmd; done
until [ "$(sinfo -h -t idle -o %D)" = 2 ]; do sleep 0.1; done
"""


def under_slurm(script, directory, folder):
    """Runs a script on the rig, with Slurm's own daemons."""
    for name in "munged", "slurmctld", "slurmd", "sbatch":
        if not shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"):
            pytest.skip(f"{name} is not installed")
    if os.geteuid():
        pytest.skip("slurmd needs root")
    (folder / "state").mkdir()
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    return on_rig(f"F={folder}\n{START_SLURM}{script}", directory, ["--nodes", "2"])
