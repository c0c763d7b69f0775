"""The Helm chart, its plain rendering and the examples, before a real Kubernetes API server.

POD_MONITOR_CRD may name the Prometheus Operator's definition of PodMonitor.

KUBEFLOW_CRDS may name a folder with the definitions of MPIJob, PyTorchJob and TrainJob. Without it,
only the pods of those examples are checked.
"""

import base64
import hashlib
import json
import os
import re
import shlex
import socket
from pathlib import Path

import pytest

from harness import (
    COLLECTOR,
    GPUAGENT,
    ROOT,
    TIMEOUT_S,
    need_namespaces,
    need_program,
    run,
    start,
    wait_until,
)
from kubelet import train_job_pod_spec
from live import TOKEN, get, holding, logged, service, wait_for_line

yaml = pytest.importorskip("yaml")
pytestmark = pytest.mark.heavy

CHART = ROOT / "deploy/chart"
PLAIN = ROOT / "deploy/clustertrace.yaml"
EXAMPLES = ROOT / "deploy/examples"
STRICT = ["--validate=strict", "--warnings-as-errors"]

# Runs each line of its input, and answers with a line of the exit status.
SHELL = """echo 0; while read -r line; do eval "$line" </dev/null >out 2>err; echo $?; done"""


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    """Runs a command beside one API server, and returns its output, or with `fails` its errors."""
    for program in "etcd", "kube-apiserver", "kubectl", "helm":
        need_program(program)
    need_namespaces()
    directory = tmp_path_factory.mktemp("kube")

    def command(*words, fails=False):
        print(shlex.join(map(str, words)), file=server.stdin, flush=True)
        status, errors = int(server.stdout.readline()), (directory / "err").read_text()
        assert (status != 0) == fails, errors
        return errors if fails else (directory / "out").read_text()

    with start([ROOT / "tests/rig/kube", "bash", "-c", SHELL], directory) as server:
        assert server.stdout.readline() == "0\n", server.stderr.read()
        yield command
        server.communicate(timeout=TIMEOUT_S)


def namespace(kube, name, level):
    kube("kubectl", "create", "namespace", name)
    labels = [f"pod-security.kubernetes.io/{mode}={level}" for mode in ("enforce", "warn")]
    kube("kubectl", "label", "namespace", name, *labels)
    return name


def create_pod(kube, directory, where, template, fails=False):
    """No controller runs, and only a pod meets Pod Security's enforcement."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}}
    (directory / "pod.json").write_text(json.dumps(pod | {"spec": template["spec"]}))
    return kube(
        "kubectl", "create", "-n", where, *STRICT, "-f", directory / "pod.json", fails=fails
    )


def install(kube, name, where, *settings, verb="install"):
    options = [word for setting in settings for word in ("--set", setting)]
    kube("helm", verb, name, CHART, "-n", where, *options)
    return [
        item
        for item in yaml.safe_load_all(kube("helm", "get", "manifest", name, "-n", where))
        if item
    ]


def only(items, kind, ending=""):
    (item,) = (i for i in items if i["kind"] == kind and i["metadata"]["name"].endswith(ending))
    return item


def test_every_version_in_the_manifests_is_the_programs():
    version = run([GPUAGENT, "--version"]).stdout.split()[1]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    texts = [
        path.read_text() for path in (PLAIN, EXAMPLES / "sidecar.yaml", ROOT / "deploy/Dockerfile")
    ]

    assert chart["appVersion"] == version
    assert [set(re.findall(r"clustertrace:([\d.]+)", text)) for text in texts] == [{version}] * 3


def test_neither_the_chart_nor_its_rendering_has_changed_alone():
    files = sorted(str(path) for path in CHART.rglob("*") if path.is_file())
    *lines, last = PLAIN.read_bytes().splitlines(keepends=True)
    digest = hashlib.sha256(b"".join([*(Path(file).read_bytes() for file in files), *lines]))

    assert last.split()[-1].decode() == digest.hexdigest()[:16], "run scripts/render-chart"


def test_the_plain_rendering_is_the_charts_and_holds_no_token(kube):
    assert kube(ROOT / "scripts/render-chart") == PLAIN.read_text(), "run scripts/render-chart"
    assert not {"data", "stringData"} & set(only(yaml.safe_load_all(PLAIN.read_text()), "Secret"))


def test_the_plain_rendering_applies_and_its_pods_are_admitted(kube, tmp_path):
    kube("kubectl", "apply", *STRICT, "-f", PLAIN)
    items = list(yaml.safe_load_all(PLAIN.read_text()))
    agent, collector = (
        only(items, kind)["spec"]["template"] for kind in ("DaemonSet", "Deployment")
    )
    service, policy = (only(items, kind)["spec"] for kind in ("Service", "NetworkPolicy"))
    ports = {
        (p["name"], p["containerPort"], p["protocol"])
        for p in collector["spec"]["containers"][0]["ports"]
    }

    for template in (agent, collector):
        create_pod(kube, tmp_path, "clustertrace", template)
    assert (
        service["selector"]
        == policy["podSelector"]["matchLabels"]
        == collector["metadata"]["labels"]
    )
    assert (
        policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"] == agent["metadata"]["labels"]
    )
    assert {(p["targetPort"], p["port"], p["protocol"]) for p in service["ports"]} == ports
    assert {(p["port"], p["protocol"]) for rule in policy["ingress"] for p in rule["ports"]} == {
        port[1:] for port in ports
    }


def test_each_release_gets_a_random_token_that_upgrades_keep(kube):
    where = namespace(kube, "tokens", "privileged")
    first, second, upgraded = (
        base64.b64decode(only(items, "Secret", "-token")["data"]["token"])
        for items in (
            install(kube, "first", where),
            install(kube, "a-release-with-the-longest-name-that-helm-does-permit", where),
            install(kube, "first", where, "image.tag=2", verb="upgrade"),
        )
    )

    assert len(first) >= 32
    assert upgraded == first != second


def test_the_chart_with_every_setting_changed_applies(kube, tmp_path):
    settings = [
        "image.pullSecrets[0].name=pull",
        "token.existingSecret=own",
        "tls.existingSecret=tls",
        "tls.agentSecret=client",
        "tls.name=traces",
        "agent.hostNetwork=true",
        "agent.runtimeClassName=nvidia",
        "agent.driverLibraries=/home/kubernetes/bin/nvidia/lib64",
        "agent.privileged=true",
        "agent.priorityClassName=high",
        "agent.nodeSelector.pool=gpu",
        "agent.extraArgs={--no-samples}",
        "collector.extraArgs={--memory=1G}",
        "collector.storage.className=fast",
        "collector.nodeSelector.pool=cpu",
        "collector.tolerations[0].operator=Exists",
        "prometheus.enabled=false",
        "networkPolicy.httpFrom=null",
        "networkPolicy.agentsFrom[0].ipBlock.cidr=10.0.0.0/8",
    ]
    items = install(kube, "changed", namespace(kube, "changed", "privileged"), *settings)
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(items))

    kube("kubectl", "replace", "--dry-run=server", *STRICT, "-f", tmp_path / "all.yaml")
    assert all(rule["from"] for rule in only(items, "NetworkPolicy")["spec"]["ingress"])


def test_shards_are_a_stateful_set_whose_pods_know_each_others_names(kube, tmp_path):
    where = namespace(kube, "sharded", "restricted")
    name = "a-release-with-the-longest-name-that-helm-does-permit"
    items = install(kube, name, where, "collector.shards=3", "agent.enabled=false")
    shards = only(items, "StatefulSet")
    template, own = shards["spec"]["template"], shards["metadata"]["name"]
    (headless,) = (item for item in items if item.get("spec", {}).get("clusterIP"))
    service = headless["metadata"]["name"]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(items))

    kube("kubectl", "replace", "--dry-run=server", *STRICT, "-f", tmp_path / "all.yaml")
    assert (shards["spec"]["serviceName"], shards["spec"]["replicas"]) == (service, 3)
    assert len(own) <= 52
    assert (
        "--shards=" + ",".join(f"{own}-{k}.{service}.{where}.svc" for k in range(3))
        in template["spec"]["containers"][0]["args"]
    )
    assert headless["spec"]["selector"] == template["metadata"]["labels"]
    assert {"podSelector": {"matchLabels": template["metadata"]["labels"]}} in only(
        items, "NetworkPolicy"
    )["spec"]["ingress"][0]["from"]
    assert not {"Deployment", "PersistentVolumeClaim"} & {item["kind"] for item in items}
    template["spec"]["volumes"].append(
        {"name": "data", "persistentVolumeClaim": {"claimName": "c"}}
    )
    create_pod(kube, tmp_path, where, template)
    assert "from 1 to 64" in kube("helm", "template", CHART, "--set=collector.shards=0", fails=True)


def test_restricted_admits_the_collector_and_the_sidecar_but_no_host_path(kube, tmp_path):
    where = namespace(kube, "locked", "restricted")
    items = install(kube, "alone", where, "agent.enabled=false")
    sidecar, job = (
        yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text()) for name in ("sidecar", "job")
    )

    kube("kubectl", "apply", "-n", where, *STRICT, "-f", EXAMPLES / "sidecar.yaml")
    create_pod(kube, tmp_path, where, sidecar["spec"]["template"])
    create_pod(kube, tmp_path, where, only(items, "Deployment")["spec"]["template"])
    assert "hostPath" in create_pod(kube, tmp_path, where, job["spec"]["template"], fails=True)
    assert "DaemonSet" not in {item["kind"] for item in items}


# Runs the container's script with its service account's rights, until its first rest.
HAND_OVER = """
kubectl config view --raw --flatten -o jsonpath='{..certificate-authority-data}' |
  base64 -d >"$ACCOUNT/ca.crt"
server=$(kubectl config view -o jsonpath='{.clusters[0].cluster.server}')
export KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=${server##*:}
sleep() { echo "rests $1"; kill $$; }
"""


def hand_over(kube, directory, items, where):
    """Returns what the container `hand-over` has put into the Secret."""
    (pod,) = (
        i["spec"]["template"]["spec"] for i in items if i["kind"] in ("Deployment", "StatefulSet")
    )
    collector, container = pod["containers"]
    (mount,) = container["volumeMounts"]
    env = {entry["name"]: entry.get("value", TOKEN) for entry in container["env"]}
    account = kube("kubectl", "create", "token", "-n", where, pod["serviceAccountName"])
    (directory / "token").write_text(account)
    script = container["command"][-1].replace(f"{mount['mountPath']}/", f"{directory}/")
    (directory / "script").write_text(HAND_OVER + script)
    settings = [f"{name}={value}" for name, value in env.items()]

    assert mount["name"] not in {other["name"] for other in collector["volumeMounts"]}
    # A new role takes a moment to count.
    wait_until(
        lambda: (
            kube("env", *settings, f"ACCOUNT={directory}", "bash", directory / "script")
            == "rests 600\n"
        )
    )
    as_account = f"--as=system:serviceaccount:{where}:{pod['serviceAccountName']}"
    assert "Forbidden" in kube("kubectl", "get", "secrets", "-n", where, as_account, fails=True)
    return secret_of(kube, where, env["SECRET"])


def secret_of(kube, where, name):
    data = json.loads(kube("kubectl", "get", "secret", "-n", where, name, "-o=json"))["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def what_prometheus_needs():
    token, authority = (
        run([COLLECTOR, "token", option], env={"CLUSTERTRACE_TOKEN": TOKEN}).stdout
        for option in ("--read-only", "--authority")
    )
    return {"token": token.strip(), "ca.crt": authority}


def test_the_plain_rendering_hands_prometheus_its_token_and_applying_it_again_keeps_that(
    kube, tmp_path
):
    items = list(yaml.safe_load_all(PLAIN.read_text()))
    kube("kubectl", "apply", "-f", PLAIN)
    assert hand_over(kube, tmp_path, items, "clustertrace") == what_prometheus_needs()
    kube("kubectl", "apply", "-f", PLAIN)
    assert secret_of(kube, "clustertrace", "clustertrace-prometheus") == what_prometheus_needs()


def test_the_example_pod_monitor_is_the_charts(kube):
    rendering = kube(ROOT / "scripts/render-chart", "--set=prometheus.podMonitor=true")
    example = yaml.safe_load((EXAMPLES / "podmonitor.yaml").read_text())
    assert only(yaml.safe_load_all(rendering), "PodMonitor")["spec"] == example["spec"]


@pytest.mark.parametrize(
    "settings",
    [["prometheus.labels.release=mine"], ["token.existingSecret=own", "collector.shards=2"]],
    ids=["one", "shards"],
)
def test_a_cluster_with_the_operator_gets_a_pod_monitor_that_leads_to_the_token(
    kube, tmp_path, settings
):
    definition = os.environ.get("POD_MONITOR_CRD") or pytest.skip("POD_MONITOR_CRD is not set")
    kube("kubectl", "apply", "--server-side", "-f", definition)
    kube("kubectl", "wait", "--for=condition=Established", "-f", definition)
    where = namespace(kube, f"monitored-{len(settings)}", "privileged")
    items = install(kube, "traces", where, *settings)
    monitor = only(items, "PodMonitor")
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    (tmp_path / "monitor.json").write_text(json.dumps(monitor))

    kube(
        "kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", tmp_path / "monitor.json"
    )
    hand_over(kube, tmp_path, items, where)
    install(kube, "traces", where, *settings, "image.tag=2", verb="upgrade")
    for source in endpoint["authorization"]["credentials"], endpoint["tlsConfig"]["ca"]["secret"]:
        assert (
            secret_of(kube, where, source["name"])[source["key"]]
            == what_prometheus_needs()[source["key"]]
        )
    assert (
        monitor["spec"]["selector"]["matchLabels"]
        == only(items, "NetworkPolicy")["spec"]["podSelector"]["matchLabels"]
    )
    assert kube("kubectl", "get", "podmonitors", "-n", where, "-l", "clustertrace/authority")


def test_prometheus_scrapes_the_names_as_the_pod_monitor_says(tmp_path):
    program = need_program("prometheus")
    (endpoint,) = yaml.safe_load((EXAMPLES / "podmonitor.yaml").read_text())["spec"][
        "podMetricsEndpoints"
    ]
    for key, text in what_prometheus_needs().items():
        (tmp_path / key).write_text(text)
    with (
        service(tmp_path) as serving,
        holding(tmp_path, serving.env | {"CLUSTERTRACE_JOB": "scraped"}),
    ):
        scrape = {
            "job_name": "clustertrace",
            "scrape_interval": "1s",
            "scheme": endpoint["scheme"],
            "authorization": {"credentials_file": endpoint["authorization"]["credentials"]["key"]},
            "tls_config": {
                "ca_file": endpoint["tlsConfig"]["ca"]["secret"]["key"],
                "server_name": endpoint["tlsConfig"]["serverName"],
            },
            "static_configs": [{"targets": [serving.url.removeprefix("http://")]}],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [scrape]}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        with logged([program, f"--web.listen-address={address}"], tmp_path, "prometheus") as server:
            wait_for_line(server, "ready to receive")
            query = f"http://{address}/api/v1/query?query=clustertrace_job_running"
            wait_until(lambda: b'"job_name":"scraped"' in get(query)[1])


def test_the_pods_of_the_examples_are_valid(kube, tmp_path):
    kube("kubectl", "apply", *STRICT, "-f", EXAMPLES / "job.yaml")
    for name, key in (("mpijob", "mpiReplicaSpecs"), ("pytorchjob", "pytorchReplicaSpecs")):
        for role in yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())["spec"][key].values():
            create_pod(kube, tmp_path, "default", role["template"])
    train_job = yaml.safe_load((EXAMPLES / "trainjob.yaml").read_text())
    create_pod(kube, tmp_path, "default", {"spec": train_job_pod_spec(train_job)})


def test_the_kubeflow_examples_suit_their_real_definitions(kube, tmp_path):
    definitions = os.environ.get("KUBEFLOW_CRDS") or pytest.skip("KUBEFLOW_CRDS is not set")
    kube("kubectl", "apply", "--server-side", "-f", definitions)
    kube(
        "kubectl", "wait", "--for=condition=Established", f"--timeout={TIMEOUT_S}s", "crd", "--all"
    )

    for name in ("mpijob.yaml", "pytorchjob.yaml", "trainjob.yaml"):
        (tmp_path / name).write_text(
            (EXAMPLES / name).read_text().replace("subPathExpr", "subPathExp")
        )

        assert "unknown field" in kube(
            "kubectl", "apply", *STRICT, "-f", tmp_path / name, fails=True
        )
        kube("kubectl", "apply", *STRICT, "-f", EXAMPLES / name)
