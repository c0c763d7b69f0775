# docs/kubernetes.md explains these.

image:
  # Build it from deploy/Dockerfile, and push it where the nodes can pull it.
  repository: clustertrace
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Also render the release's namespace, with the Pod Security level that its pods need.
createNamespace: false

token:
  # A Secret of yours, with the key "token". If empty, the chart makes a random token, and keeps it
  # across upgrades.
  existingSecret: ""

tls:
  # A Secret with ca.crt, tls.crt and tls.key, as cert-manager writes them. If empty, TLS uses keys
  # that follow from the token.
  existingSecret: ""
  # The name in that certificate. The Service's, NAME.NAMESPACE.svc, if empty.
  name: ""
  # A Secret of the same form for the DaemonSet. With it, the collector demands a certificate.
  agentSecret: ""

agent:
  # Without it, pods bring a sidecar, and nothing uses a host path.
  enabled: true
  # Training pods mount this. It must be on a tmpfs that is not mounted noexec.
  hostPath: /dev/shm/clustertrace
  # On the node's disk, for events that the collector does not have yet.
  spoolHostPath: /var/lib/clustertrace
  # With it, list the nodes' addresses in networkPolicy.agentsFrom.
  hostNetwork: false
  # GPU samples need NVML. NVIDIA's runtime provides it: name that here if it is not the default.
  runtimeClassName: ""
  # Without that runtime, the node's folder with libnvidia-ml.so.1. On GKE it is
  # /home/kubernetes/bin/nvidia/lib64. The daemon's pod waits until it exists.
  driverLibraries: ""
  # Without that runtime, nothing else lets a container that is allotted no GPU open /dev/nvidia*.
  privileged: false
  priorityClassName: ""
  extraArgs: []
  nodeSelector: {}
  # Where nodeSelector is empty: the nodes that NVIDIA's GPU Operator or GKE has labelled.
  gpuNodeLabels:
    - nvidia.com/gpu.present
    - cloud.google.com/gke-accelerator
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      cpu: "2"
      memory: 1Gi

collector:
  # With 2 to 64, a StatefulSet whose pods share the nodes, each with a volume and the sizes below.
  shards: 1
  keepFor: 7d
  # Leave room on the volume for the jobs that are running.
  keepSize: 80G
  extraArgs: []
  storage:
    size: 100Gi
    # The cluster's default if empty.
    className: ""
    existingClaim: ""
  nodeSelector: {}
  tolerations: []
  resources:
    requests:
      cpu: 500m
      memory: 512Mi
    limits:
      cpu: "4"
      memory: 4Gi

prometheus:
  # Keeps the read-only token and the certificate to trust in the Secret NAME-prometheus.
  enabled: true
  # true or false. Otherwise there is a PodMonitor if the cluster knows that kind.
  podMonitor: auto
  # For that PodMonitor, if your Prometheus selects them by a label such as "release".
  labels: {}

networkPolicy:
  enabled: true
  # Who may send events, besides the DaemonSet's pods.
  agentsFrom:
    - namespaceSelector:
        matchLabels:
          clustertrace/sidecars: allowed
  # Who may use the HTTP port.
  httpFrom:
    - namespaceSelector: {}
      podSelector:
        matchExpressions:
          - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
    - namespaceSelector:
        matchLabels:
          clustertrace/http: allowed
