"""Runs the containers of Kubernetes manifests on the rig's nodes.

Commands, variables, mounts, users and capabilities are the manifests' own. Pods share their node's
network, every Service is the head node, and resource limits are not applied.
"""

import os
import re
import shlex
import signal
import subprocess
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from harness import RIG, ROOT, TIMEOUT_S, start, wait_until

HEAD_ADDRESS = "10.77.0.254"
TRAINING_IMAGE = "your-training-image"
HTTP_GET = r"""exec 3<>"/dev/tcp/$0/$1" && printf 'GET %s HTTP/1.0\r\n\r\n' "$2" >&3 &&
    grep -q '^HTTP.* 200' <&3"""


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)


def train_job_pod_spec(job):
    """What Kubeflow Trainer makes of a TrainJob for its runtime torch-distributed."""
    trainer, (patch,) = job["spec"]["trainer"], job["spec"]["runtimePatches"]
    (replicated,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    spec = replicated["template"]["spec"]["template"]["spec"]
    (container,) = spec["containers"]

    # Its definition and its webhook refuse anything else.
    assert replicated["name"] == container["name"] == "node"
    assert "env" not in container
    assert len({mount["name"] for mount in container["volumeMounts"]}) == len(
        container["volumeMounts"]
    )
    assert re.fullmatch(r"[a-z0-9.-]+/[\w-]+", patch["manager"])
    given = {key: trainer[key] for key in ("image", "command", "env")}
    return spec | {"containers": [container | given | {"resources": trainer["resourcesPerNode"]}]}


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def first_process_below(pid):
    """Process 1 of the namespace that `pid` makes, or None until there is one."""
    for child in children_of(pid):
        numbers = re.search(r"NSpid:(.*)", Path(f"/proc/{child}/status").read_text())[1].split()
        return child if numbers[-1] == "1" else first_process_below(child)
    return None


@dataclass
class Image:
    root: Path
    mounts: dict  # directories of this machine, by their place in a container
    path: str = "/usr/local/bin:/usr/bin"
    directory: str = "/"


@dataclass
class Cluster:
    directory: Path
    product: Image
    training: Image
    secrets: dict = field(default_factory=dict)  # by name and key
    services: list = field(default_factory=list)  # their DNS names
    pod_addresses: dict = field(default_factory=dict)  # by their DNS names
    host_paths: dict = field(default_factory=dict)  # made-up folders, by their place on a node

    def __enter__(self):
        self.rig = start([RIG, "--nodes", "2", "sh", "-c", "echo ready; cat"], self.directory)
        assert self.rig.stdout.readline() == "ready\n", self.rig.stderr.read()
        self.head = first_process_below(self.rig.pid)
        self.started = []
        return self

    def __exit__(self, *_):
        self.rig.communicate(timeout=TIMEOUT_S)
        for container in self.started:
            container.process.wait(TIMEOUT_S)
            print(f"--- {container.log.name}\n{container.log.read_text()}")

    def on_head(self, words):
        return ["nsenter", "-t", self.head, "--net", "--mount", "--uts", "--ipc", "--pid", *words]

    def on(self, node, words):
        if node == "head":
            return self.on_head(words)
        return self.on_head(["/run/rig/bin/on", node, "exec " + shlex.join(map(str, words))])

    def claim(self, name):
        return self.directory / "claims" / name


@dataclass
class Container:
    process: subprocess.Popen
    log: Path

    def wait(self):
        assert self.process.wait(TIMEOUT_S) == 0, self.log.read_text()
        return self.log.read_text()

    def stop(self):
        os.kill(first_process_below(self.process.pid), signal.SIGTERM)
        return self.wait()

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_until(holds)


@dataclass
class Pod:
    cluster: Cluster
    node: str
    spec: dict
    namespace: str = "default"
    name: str = "pod"
    annotations: dict = field(default_factory=dict)
    added_env: dict = field(default_factory=dict)  # as an operator would
    user: int | None = None  # instead of the manifest's
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))

    def container(self, name):
        containers = self.spec.get("initContainers", []) + self.spec["containers"]
        return next(container for container in containers if container["name"] == name)

    def variables(self, container):
        fields = {
            "metadata.uid": self.uid,
            "metadata.name": self.name,
            "metadata.namespace": self.namespace,
            "spec.nodeName": self.node,
            **{f"metadata.annotations['{key}']": text for key, text in self.annotations.items()},
        }
        variables = {}
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                variables[entry["name"]] = self.cluster.secrets[secret["name"]][secret["key"]]
            elif source:
                variables[entry["name"]] = fields[source["fieldRef"]["fieldPath"]]
            else:
                variables[entry["name"]] = expand(entry["value"], variables)
        return variables | self.added_env

    def volume(self, name):
        """Its path on the node, and the mode that it is made with."""
        volume = next(volume for volume in self.spec["volumes"] if volume["name"] == name)
        if host := volume.get("hostPath"):
            if host["type"] == "Directory":
                return self.cluster.host_paths.get(host["path"], host["path"]), "755"
            assert host["type"] == "DirectoryOrCreate"
            # Only these two are the node's own.
            own = "" if host["path"].startswith("/dev/shm/") else "/run/node/disk"
            return own + host["path"], "755"
        if claim := volume.get("persistentVolumeClaim"):
            path = self.cluster.claim(claim["claimName"])
            path.mkdir(parents=True, exist_ok=True)
            os.chown(path, 0, self.spec["securityContext"]["fsGroup"])
            path.chmod(0o2775)
            return path, "2775"
        if secret := volume.get("secret"):
            return self.write_secret(secret), "755"
        assert "emptyDir" in volume
        return f"/run/node/pods/{self.uid}/{name}", "777"

    def write_secret(self, source):
        path = self.cluster.directory / self.uid / source["secretName"]
        texts = self.cluster.secrets[source["secretName"]]
        path.mkdir(parents=True, exist_ok=True)
        for item in source.get("items", [{"key": key, "path": key} for key in texts]):
            file = path / item["path"]
            # A health check comes here again while the container may be reading it.
            if file.exists():
                continue
            file.write_text(texts[item["key"]])
            os.chown(file, 0, self.spec["securityContext"].get("fsGroup", 0))
            file.chmod(source.get("defaultMode", 0o644))
        return path

    def mount_steps(self, container, variables):
        for mount in container.get("volumeMounts", []):
            path, mode = self.volume(mount["name"])
            below = mount.get("subPath") or expand(mount.get("subPathExpr", "."), variables)
            yield from ("directory", path, mode, "subpath", path, below, "mount", f"{path}/{below}")
            yield from (mount["mountPath"], "ro" if mount.get("readOnly") else "rw")

    def as_user(self, security):
        user = self.user or security["runAsUser"]
        added = security.get("capabilities", {}).get("add", [])
        return [
            "setpriv",
            f"--reuid={user}",
            f"--regid={security.get('runAsGroup', 0)}",
            f"--groups={security['fsGroup']}" if "fsGroup" in security else "--clear-groups",
            "--bounding-set=-all" + "".join(f",+{name.lower()}" for name in added),
            "--inh-caps=-all",
            "--no-new-privs",
        ]

    def command(self, name):
        container = self.container(name)
        variables = self.variables(container)
        return [
            expand(word, variables) for word in container["command"] + container.get("args", [])
        ]

    def words(self, name, command=None, bare=False):
        """What starts the container on its node; if `bare`, without its variables, as ssh does."""
        container = self.container(name)
        image = (
            self.cluster.training if container["image"] == TRAINING_IMAGE else self.cluster.product
        )
        security = self.spec.get("securityContext", {}) | container.get("securityContext", {})
        variables = self.variables(container)
        steps = [
            word
            for to, source in image.mounts.items()
            for word in ("mount", source, to, "rw" if to == image.directory else "ro")
        ]
        steps += self.mount_steps(container, variables)
        known = dict.fromkeys(self.cluster.services, HEAD_ADDRESS) | self.cluster.pod_addresses
        steps += [word for name, address in known.items() for word in ("host", address, name)]
        steps += ["read-only"] * security.get("readOnlyRootFilesystem", False)
        env = {"PATH": image.path, "HOME": "/tmp"} | ({} if bare else variables)
        return [
            *(ROOT / "tests/rig/container", image.root, *steps, "--", *self.as_user(security)),
            *("env", "-C", image.directory, *(f"{name}={value}" for name, value in env.items())),
            *(command or self.command(name)),
        ]

    def start(self, name, command=None):
        log = self.cluster.directory / f"{len(self.cluster.started)}-{name}-{self.node}.log"
        words = self.cluster.on(self.node, self.words(name, command))
        with log.open("w") as file:
            container = Container(start(words, stdout=file, stderr=file), log)
        self.cluster.started.append(container)
        return container

    def passes(self, name, kind):
        container = self.container(name)
        probe = container[kind]
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
        if get := probe.get("httpGet"):
            words = ["bash", "-c", HTTP_GET, self.node, ports[get["port"]], get["path"]]
        else:
            words = self.words(name, probe["exec"]["command"])
        with start(self.cluster.on(self.node, words)) as process:
            process.communicate(timeout=TIMEOUT_S)
        return process.returncode == 0

    def start_healthy(self, name):
        container = self.start(name)
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            if kind in self.container(name):
                container.wait_for(lambda kind=kind: self.passes(name, kind))
        return container
