"""The manifests' own commands, variables and mounts, run on the rig's nodes by kubelet.py.

They take root, for the pods' users. The product's containers run this build, or with IMAGE_ROOT
the mounted image of deploy/Dockerfile.
"""

import copy
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

import torch_python
from certificates import issue, make_authority
from harness import (
    BUILD,
    PROGRAMS,
    ROOT,
    Timeline,
    need,
    need_program,
    open_mpirun,
    report_of,
    rig_problem,
    run,
    wait_until,
)
from kubelet import HEAD_ADDRESS, Cluster, Image, Pod, train_job_pod_spec
from node_samples import area, peek, write

yaml = pytest.importorskip("yaml")
pytestmark = pytest.mark.unsanitized("containers cannot write its reports")

INDEX = "batch.kubernetes.io/job-completion-index"
TOKEN = "a-token-for-this-test"


def objects_in(text):
    return {item["kind"]: item for item in yaml.safe_load_all(text) if item}


PLAIN = objects_in((ROOT / "deploy/clustertrace.yaml").read_text())


def example(name):
    return yaml.safe_load((ROOT / "deploy/examples" / f"{name}.yaml").read_text())


def pod_spec(item):
    return item["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    if os.geteuid() != 0 or rig_problem():
        pytest.skip("containers of several users take root, and namespaces")
    if "IMAGE_ROOT" in os.environ:
        return Image(Path(os.environ["IMAGE_ROOT"]), {})
    prefix = tmp_path_factory.mktemp("prefix")
    prefix.chmod(0o755)
    run(["cmake", "--install", BUILD, "--prefix", prefix])
    return Image(Path("/"), {"/usr/local": prefix})


@pytest.fixture
def workspace(tmp_path):
    """What the training image has beyond this machine's /usr. None of it is ours to trace with."""
    path = tmp_path / "workspace"
    path.mkdir()
    shutil.copy(need(PROGRAMS / "nvtx_cases"), path)
    shutil.copy(BUILD / "tests/lib/libnvtx_module.so", path)
    return path


def write_script(path, text):
    path.write_text(f"#!/bin/bash\nexport LD_LIBRARY_PATH=/workspace\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def cluster(tmp_path, product, workspace):
    training = Image(Path("/"), {"/workspace": workspace}, "/usr/bin", "/workspace")
    service = "{name}.{namespace}.svc".format(**PLAIN["Service"]["metadata"])
    secrets = {"clustertrace-token": {"token": TOKEN}}
    with Cluster(tmp_path, product, training, secrets, [service]) as made:
        yield made


def start_collector(cluster):
    return Pod(cluster, "head", pod_spec(PLAIN["Deployment"])).start_healthy("collector")


def start_agents(cluster, nodes=("node1", "node2"), release=PLAIN):
    spec = pod_spec(release["DaemonSet"])
    return [Pod(cluster, node, spec).start_healthy("agent") for node in nodes]


def stop_agent(agent):
    """These nodes have no NVML, and nothing else may be amiss."""
    warnings = [line for line in agent.stop().splitlines() if "warning" in line]
    assert all("cannot load NVML" in line for line in warnings), warnings


def timeline_of(cluster, job, agents=()):
    """Stopping the agents spares the wait for further processes of the job."""
    path = cluster.claim("clustertrace-data") / f"jobs/{job}.json.gz"
    for agent in agents:
        stop_agent(agent)
    wait_until(path.exists)
    return path


def job_pod(cluster, node, index, **settings):
    spec = pod_spec(example("job"))
    return Pod(cluster, node, spec, annotations={INDEX: str(index)}, **settings)


def ranks_of(timeline):
    rows = report_of(timeline)["ranks"]
    return [(row["rank"], row["host"], row["end"], row["lost"]) for row in rows]


def test_two_jobs_of_four_users_each_get_their_own_timeline(cluster, workspace):
    write_script(workspace / "train", "exec ./nvtx_cases many $UID")
    start_collector(cluster)
    agents = start_agents(cluster)
    users = {"red": (1000, 1001), "blue": (2000, 2001)}
    pods = [
        job_pod(cluster, f"node{index + 1}", index, namespace=team, user=user).start("train")
        for team in users
        for index, user in enumerate(users[team])
    ]

    assert [pod.wait() for pod in pods] == [""] * 4
    for team, stopped in zip(users, (agents, []), strict=True):
        path = timeline_of(cluster, f"{team}.train", stopped)
        timeline = Timeline(path)
        clocks = {clock["host"]: clock["method"] for clock in report_of(path)["clocks"]}

        assert ranks_of(path) == [(0, "node1", "exit", 0), (1, "node2", "exit", 0)]
        assert tuple(len(timeline.slices("work", rank=rank)) for rank in (0, 1)) == users[team]
        assert (clocks["node1"], clocks["node2"]) == ("pings", "pings")


SEARCH = "grep -rlas 'in the thread' /clustertrace /dev/shm /tmp /run /var /everything; true"


def test_a_pod_finds_no_events_of_another_and_cannot_alter_the_probe(cluster, workspace):
    write_script(workspace / "train", "exec ./nvtx_cases across_threads")
    job_pod(cluster, "node1", 0).start("train", ["true"]).wait()
    start_agents(cluster, ["node1"])[0].stop()
    writer = job_pod(cluster, "node1", 0)
    writer.start("train").wait()
    same_user = job_pod(cluster, "node1", 1)
    whole_volume = job_pod(cluster, "node1", 1)
    whole_volume.container("train")["volumeMounts"].append(
        {"name": "clustertrace", "mountPath": "/everything"}
    )
    tampering = """cd /everything/probe || cd /clustertrace/probe || exit
        ! { echo >>$CLUSTERTRACE_PROBE || rm -f *.so || touch new || mv $PWD $PWD.old; }"""

    def read_as(pod, pattern):
        return pod.start(
            "train", ["sh", "-c", f"grep -las 'in the thread' {pattern}; {SEARCH}"]
        ).wait()

    # With no daemon to take it, the ring is still where its own pod can read it.
    (ring,) = run(
        cluster.on("node1", ["ls", f"/dev/shm/clustertrace/pods/{writer.uid}"])
    ).stdout.split()
    assert ring in read_as(writer, f"/clustertrace/rings/{ring}")
    for pod in (same_user, whole_volume):
        assert (
            read_as(
                pod,
                f"/everything/pods/{writer.uid}/{ring} /clustertrace/rings/../{writer.uid}/{ring}",
            )
            == ""
        )
        pod.start("train", ["sh", "-c", tampering]).wait()


def test_a_job_runs_untraced_before_the_first_daemon_and_traced_after(cluster, workspace):
    write_script(workspace / "train", "WORLD_SIZE=1 exec ./nvtx_cases many $1")
    pod = job_pod(cluster, "node1", 0)
    pod.start("train", ["./train", "3"]).wait()
    start_collector(cluster)
    agents = start_agents(cluster, ["node1"])
    pod.start("train", ["./train", "5"]).wait()

    assert len(Timeline(timeline_of(cluster, "default.train", agents)).slices("work")) == 5


def test_replacing_the_daemons_pod_under_a_running_job_loses_nothing(cluster, workspace):
    write_script(workspace / "train", "WORLD_SIZE=1 exec ./nvtx_cases held 1000")
    start_collector(cluster)
    (old,) = start_agents(cluster, ["node1"])
    job = job_pod(cluster, "node1", 0).start("train")
    job.wait_for(lambda: "holding" in job.log.read_text())

    assert "left to the next daemon" in old.stop()
    agents = start_agents(cluster, ["node1"])
    job.process.stdin.close()
    job.wait()

    path = timeline_of(cluster, "default.train", agents)
    names = [event["name"] for event in Timeline(path).slices()]
    assert names == ["before", "held", *["work"] * 1000]
    assert ranks_of(path) == [(0, "node1", "exit", 0)]


def test_what_a_pod_keeps_back_is_captured_from_the_collectors_pod(cluster, workspace):
    write_script(workspace / "train", "WORLD_SIZE=1 exec ./nvtx_cases $1 10")
    collector = Pod(cluster, "head", pod_spec(PLAIN["Deployment"]))
    collector.start_healthy("collector")
    start_agents(cluster, ["node1"])
    pod = job_pod(cluster, "node1", 0, added_env={"CLUSTERTRACE_KEEP_LAST": "1h"})
    job = pod.start("train", ["./train", "held"])

    def ask(*words):
        return collector.start("collector", ["collector", *words]).wait()

    def count_events():
        return sum(row["events"] for row in json.loads(ask("status", "--format=json"))["jobs"])

    job.wait_for(lambda: count_events() == 2)
    pod.start("train", ["./train", "many"]).wait()
    job.wait_for(lambda: count_events() == 12)
    ask("capture", "--job", "default.train", "--out", "/data/now.json.gz")

    timeline = Timeline(cluster.claim("clustertrace-data") / "now.json.gz")
    assert len(timeline.slices("work")) == 10


def test_the_sidecar_traces_its_pod_as_the_same_unprivileged_user(cluster, workspace):
    write_script(workspace / "train", "exec ./nvtx_cases many 70")
    collector = Pod(cluster, "head", pod_spec(PLAIN["Deployment"]))
    collector.start_healthy("collector")
    command = ["collector", "token", "--job", "locked.train-sidecar"]
    cluster.secrets["clustertrace-token"]["token"] = (
        collector.start("collector", command).wait().strip()
    )
    pod = Pod(cluster, "node2", pod_spec(example("sidecar")), namespace="locked")
    sidecar = pod.start_healthy("clustertrace")
    pod.start("train").wait()

    path = timeline_of(cluster, "locked.train-sidecar", [sidecar])
    assert len(Timeline(path).slices("work")) == 70
    assert ranks_of(path) == [(0, "node2", "exit", 0)]


def as_the_mpi_operator(cluster, job, nodes):
    """The options for mpirun: a host file, and instead of ssh a shell in each worker's pod."""
    worker = job["mpiReplicaSpecs"]["Worker"]["template"]["spec"]
    hosts, shell = cluster.directory / "hosts", cluster.directory / "bin/shell"
    shell.parent.mkdir()
    # Open MPI looks for it on the workers too.
    cluster.training.mounts[shell.parent] = shell.parent
    hosts.write_text("".join(f"{node} slots={job['slotsPerWorker']}\n" for node in nodes))
    script = ""
    for node in nodes:
        words = Pod(cluster, node, worker, user=3000).words("worker", ["sh", "-c"], bare=True)
        script += f"{node}={shlex.quote(shlex.join(map(str, words)))}\n"
    write_script(shell, script + 'exec /run/rig/bin/on "$1" "${!1} $(printf %q "${*:2}")"')
    settings = {"pml": "ob1", "btl": "self,tcp", "mpi_yield_when_idle": "1"}
    settings |= {"plm_rsh_agent": shell, "plm_rsh_no_tree_spawn": "1"}
    options = [word for name, value in settings.items() for word in ("--mca", name, value)]
    # A container ends with its first process.
    options += ["--leave-session-attached", "--bind-to", "none"]
    return [*options, "--hostfile", hosts, "--wdir", "/workspace"]


def test_the_mpi_job_is_traced_although_ssh_passes_on_no_variables(cluster, workspace):
    shutil.copy(need(BUILD / "bin/train"), workspace / "example")
    write_script(workspace / "train", "exec ./example --steps 3 --device cpu")
    job, nodes = example("mpijob")["spec"], ("node1", "node2")
    launcher = Pod(cluster, "head", job["mpiReplicaSpecs"]["Launcher"]["template"]["spec"])
    program, *words = launcher.command("launcher")
    start_collector(cluster)
    agents = start_agents(cluster)

    assert program == "mpirun"
    run(cluster.on_head([open_mpirun(), *as_the_mpi_operator(cluster, job, nodes), *words]))
    path = timeline_of(cluster, "default.train-mpi", agents)
    report = report_of(path)
    assert ranks_of(path) == [(rank, nodes[rank // 4], "exit", 0) for rank in range(8)]
    assert report["unmatched"] == 0
    assert {nodes, nodes[::-1]} <= {(link["src"], link["dst"]) for link in report["links"]}


def pytorch_job_pod(index):
    """Its container's name, its spec, and the variables that the operator adds."""
    job = example("pytorchjob")["spec"]
    place = {"MASTER_ADDR": "node1", "MASTER_PORT": 23456}
    torchrun = place | {"NNODES": 2, "NODE_RANK": index, "NPROC_PER_NODE": job["nprocPerNode"]}
    added = place | {"RANK": index, "WORLD_SIZE": 4}
    added |= {f"PET_{name}": value for name, value in torchrun.items()}
    role = job["pytorchReplicaSpecs"]["Worker" if index else "Master"]
    return "pytorch", role["template"]["spec"], added


def train_job_pod(index):
    job = example("trainjob")
    trainer = job["spec"]["trainer"]
    torchrun = {"NNODES": trainer["numNodes"], "NPROC_PER_NODE": trainer["numProcPerNode"]}
    torchrun |= {"NODE_RANK": index, "MASTER_ADDR": "node1", "MASTER_PORT": 29500}
    return "node", train_job_pod_spec(job), {f"PET_{key}": value for key, value in torchrun.items()}


@pytest.mark.parametrize(
    ("name", "make_pod"), [("train-torch", pytorch_job_pod), ("train-trainer", train_job_pod)]
)
@pytest.mark.heavy
@torch_python.slow
def test_a_kubeflow_job_has_its_own_ranks_and_steps(cluster, workspace, name, make_pod):
    python = torch_python.python()
    prefixes = run([python, "-c", "import sys; print(sys.prefix); print(sys.base_prefix)"]).stdout
    cluster.training.mounts |= {prefix: prefix for prefix in prefixes.splitlines()}
    cluster.training.path = f"{Path(python).parent}:/usr/bin"
    shutil.copy(ROOT / "tests/programs/torch_train.py", workspace / "train.py")
    workspace.chmod(0o777)
    start_collector(cluster)
    agents = start_agents(cluster)

    def start_replica(index):
        container, spec, added = make_pod(index)
        pod = Pod(cluster, f"node{index + 1}", spec, added_env=added | {"USER": "trainer"})
        return pod.start(container)

    for replica in [start_replica(0), start_replica(1)]:
        replica.wait()

    path = timeline_of(cluster, f"default.{name}", agents)
    timeline = Timeline(path)
    assert ranks_of(path) == [(rank, f"node{rank // 2 + 1}", "exit", 0) for rank in range(4)]
    assert [len(timeline.slices("backward", rank=rank)) for rank in range(4)] == [12] * 4


@pytest.mark.parametrize(("launcher", "per_node"), [("torchrun", 1), ("unknown", 2)])
def test_a_launcher_with_events_takes_no_rank_from_its_pod(cluster, workspace, launcher, per_node):
    shutil.copy(ROOT / "tests/programs/torchrun", workspace / launcher)
    start_collector(cluster)
    agents = start_agents(cluster)

    for index in 0, 1:
        container, spec, added = pytorch_job_pod(index)
        added |= {
            "PET_NPROC_PER_NODE": "auto",
            "WORLD_SIZE": 2,
            "ROUNDS": json.dumps([[0, index * per_node, per_node, 2 * per_node]]),
            "WORKER": "LD_LIBRARY_PATH=. exec ./nvtx_cases many $((RANK + 1))",
        }
        pod = Pod(cluster, f"node{index + 1}", spec, added_env=added)
        pod.start(container, [f"./{launcher}"]).wait()

    path = timeline_of(cluster, "default.train-torch", agents)
    timeline, ranks = Timeline(path), range(2 * per_node)
    assert ranks_of(path) == [(rank, f"node{rank // per_node + 1}", "exit", 0) for rank in ranks]
    assert [len(timeline.slices("work", rank=rank)) for rank in ranks] == [r + 1 for r in ranks]
    assert not timeline.marks("in the launcher")


def test_a_rank_that_starts_its_siblings_stays_a_rank(cluster, workspace):
    shutil.copy(ROOT / "tests/programs/torchrun", workspace / "train")
    start_collector(cluster)
    agents = start_agents(cluster)

    for index in 0, 1:
        added = {"RANK": 2 * index, "WORLD_SIZE": 4, "WORKER": "exec ./nvtx_cases many 1"}
        added |= {"ROUNDS": json.dumps([[0, 2 * index + 1, 1, 4]]), "LD_LIBRARY_PATH": "."}
        job_pod(cluster, f"node{index + 1}", index, added_env=added).start("train").wait()

    timeline = Timeline(timeline_of(cluster, "default.train", agents))
    assert sorted(mark["rank"] for mark in timeline.marks("in the launcher")) == [0, 2]
    assert sorted(event["rank"] for event in timeline.slices("work")) == [1, 3]


def test_a_pytorch_job_without_a_launcher_keeps_its_pods_ranks(cluster, workspace):
    start_collector(cluster)
    agents = start_agents(cluster)
    script = "import ctypes; ctypes.CDLL(None).clustertrace_probe_mark(b'torchrun')"

    for index in 0, 1:
        container, spec, added = pytorch_job_pod(index)
        added |= {"PET_NPROC_PER_NODE": "auto", "WORLD_SIZE": 2}
        pod = Pod(cluster, f"node{index + 1}", spec, added_env=added)
        pod.start(container, ["python3", "-c", script, "torchrun"]).wait()

    marks = Timeline(timeline_of(cluster, "default.train-torch", agents)).marks("torchrun")
    assert sorted(mark["rank"] for mark in marks) == [0, 1]


def start_sampled_job(cluster, workspace, tmp_path, release=PLAIN):
    """Starts a job that stays, and returns its daemon and a function that waits for a track."""
    write_script(workspace / "train", "WORLD_SIZE=1 exec ./nvtx_cases held 1")
    start_collector(cluster)
    (agent,) = start_agents(cluster, ["node1"], release)
    job_pod(cluster, "node1", 0).start("train")
    store = cluster.claim("clustertrace-data") / "jobs/default.train.store"
    (tmp_path / "cluster_trace.store").symlink_to(store)
    return agent, lambda name, holds: agent.wait_for(lambda: holds(peek(tmp_path).get(name, [])))


def test_the_daemon_set_reads_the_rdma_counters_of_its_node(cluster, workspace, tmp_path):
    # As in sysfs, the class has only a link to the device.
    sysfs, adapter = tmp_path / "sys", "devices/pci0000:00/0000:00:1b.0/infiniband/mlx5_0"
    port = sysfs / adapter / "ports/1"
    write(port, {"state": "4: ACTIVE", "counters/port_rcv_data": 0})
    (sysfs / "class/infiniband").mkdir(parents=True)
    (sysfs / "class/infiniband/mlx5_0").symlink_to(f"../../{adapter}")
    cluster.host_paths = {f"/sys/{part}": sysfs / part for part in ("class", "devices")}
    _, await_track = start_sampled_job(cluster, workspace, tmp_path)

    await_track("mlx5_0 port 1 received (MB/s)", bool)
    write(port, {"counters/port_rcv_data": 10**6})
    await_track("mlx5_0 port 1 received (MB/s)", lambda points: round(area(points)) == 4)


def test_the_chart_can_give_the_daemon_the_drivers_libraries(cluster, workspace, tmp_path):
    need_program("helm")
    setting = f"--set=agent.driverLibraries={BUILD / 'tests/lib/nvml-new'}"
    release = objects_in(run([ROOT / "scripts/render-chart", setting]).stdout)
    agent, await_track = start_sampled_job(cluster, workspace, tmp_path, release)

    await_track("GPU 1 power (W)", bool)
    assert "warning" not in agent.log.read_text()


def release_with_tls(cluster, directory, agent_secret, *settings):
    need_program("helm")
    make_authority(directory, "ca")
    for name, subject in (("server", cluster.services[0]), ("agent", "agent")):
        issue(directory, name, "ca", f"DNS:{subject}")
        files = {"ca.crt": "ca.pem", "tls.crt": f"{name}.pem", "tls.key": f"{name}.key"}
        cluster.secrets[name] = {key: (directory / file).read_text() for key, file in files.items()}
    tls = f"--set=tls.existingSecret=server,tls.agentSecret={agent_secret}"
    return objects_in(run([ROOT / "scripts/render-chart", tls, *settings]).stdout)


def shard_pods(cluster, shards, nodes):
    """As the StatefulSet's controller makes them."""
    pods = []
    for index, (node, address) in enumerate(nodes.items()):
        name, spec = f"{shards['metadata']['name']}-{index}", copy.deepcopy(pod_spec(shards))
        claim = {"claimName": f"data-{name}"}
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": claim})
        cluster.pod_addresses[f"{name}.{shards['spec']['serviceName']}.clustertrace.svc"] = address
        pods.append(Pod(cluster, node, spec, name=name))
    return pods


@pytest.mark.parametrize("agent_secret", ["", "agent"], ids=["one-sided", "mutual"])
def test_the_shards_of_the_stateful_set_carry_a_job(cluster, workspace, tmp_path, agent_secret):
    release = release_with_tls(cluster, tmp_path, agent_secret, "--set=collector.shards=2")
    write_script(workspace / "train", "exec ./nvtx_cases many 9")
    pods = shard_pods(cluster, release["StatefulSet"], {"node2": "10.77.0.2", "head": HEAD_ADDRESS})
    shards = [pod.start_healthy("collector") for pod in pods]
    agents = start_agents(cluster, release=release)
    for job in [job_pod(cluster, f"node{index + 1}", index).start("train") for index in (0, 1)]:
        job.wait()
    for agent in agents:
        stop_agent(agent)
    for shard in shards:
        shard.wait_for(lambda shard=shard: "on 2 of 2 shards" in shard.log.read_text())
        assert "warning" not in shard.log.read_text()
    download = ["collector", "download", "default.train", "--out", "/data/train.json.gz"]
    pods[1].start("collector", download).wait()

    path = cluster.claim(f"data-{pods[1].name}") / "train.json.gz"
    assert ranks_of(path) == [(0, "node1", "exit", 0), (1, "node2", "exit", 0)]
    assert "none" not in {clock["method"] for clock in report_of(path)["clocks"]}


@pytest.mark.parametrize("agent_secret", ["", "agent"], ids=["one-sided", "mutual"])
def test_the_charts_tls_settings_carry_a_job(cluster, workspace, tmp_path, agent_secret):
    release = release_with_tls(cluster, tmp_path, agent_secret)
    write_script(workspace / "train", "WORLD_SIZE=1 exec ./nvtx_cases many 9")
    collector = Pod(cluster, "head", pod_spec(release["Deployment"]))
    collector.start_healthy("collector")
    agents = start_agents(cluster, ["node1"], release)
    job_pod(cluster, "node1", 0).start("train").wait()

    assert len(Timeline(timeline_of(cluster, "default.train", agents)).slices("work")) == 9
    assert "default.train" in collector.start("collector", ["collector", "status"]).wait()
    unencrypted = Pod(cluster, "head", pod_spec(PLAIN["Deployment"]))
    assert unencrypted.start("collector", ["collector", "status"]).process.wait() == 1
