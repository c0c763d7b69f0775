# Rendered from deploy/chart by scripts/render-chart. The pods start once they have a token:
#
#   kubectl apply -f deploy/clustertrace.yaml
#   kubectl -n clustertrace create secret generic clustertrace-token \
#     --from-literal=token="$(openssl rand -hex 20)"
---
# Source: clustertrace/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "clustertrace"
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: clustertrace/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clustertrace-collector
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: clustertrace
      app.kubernetes.io/instance: "clustertrace"
      app.kubernetes.io/component: collector
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: clustertrace
              app.kubernetes.io/instance: "clustertrace"
              app.kubernetes.io/component: agent
        - namespaceSelector:
            matchLabels:
              clustertrace/sidecars: allowed
      ports:
        - {port: 7317, protocol: TCP}
        - {port: 7317, protocol: UDP}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
            - key: app.kubernetes.io/name
              operator: In
              values:
              - prometheus
              - prometheus-agent
        - namespaceSelector:
            matchLabels:
              clustertrace/http: allowed
      ports:
        - {port: 7318, protocol: TCP}
---
# Source: clustertrace/templates/prometheus.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clustertrace-collector
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
    app.kubernetes.io/version: "0.1.0"
---
# Source: clustertrace/templates/prometheus.yaml
# The collector's pod fills it with the read-only token and the certificate to trust.
apiVersion: v1
kind: Secret
metadata:
  name: clustertrace-prometheus
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: prometheus
    app.kubernetes.io/version: "0.1.0"
type: Opaque
---
# Source: clustertrace/templates/storage.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clustertrace-data
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: data
    app.kubernetes.io/version: "0.1.0"
  annotations:
    # The timelines outlive the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: "100Gi"
---
# Source: clustertrace/templates/prometheus.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clustertrace-collector
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [clustertrace-prometheus]
    verbs: [patch]
---
# Source: clustertrace/templates/prometheus.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clustertrace-collector
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: clustertrace-collector
subjects:
  - kind: ServiceAccount
    name: clustertrace-collector
    namespace: "clustertrace"
---
# Source: clustertrace/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: clustertrace-collector
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
  ports:
    - {name: events, port: 7317, targetPort: events, protocol: TCP}
    - {name: pings, port: 7317, targetPort: pings, protocol: UDP}
    - {name: http, port: 7318, targetPort: http, protocol: TCP}
---
# Source: clustertrace/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: clustertrace-agent
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: clustertrace
      app.kubernetes.io/instance: "clustertrace"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # One daemon at a time serves a node's directory.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: clustertrace
        app.kubernetes.io/instance: "clustertrace"
        app.kubernetes.io/component: agent
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: "nvidia.com/gpu.present"
                    operator: Exists
              - matchExpressions:
                  - key: "cloud.google.com/gke-accelerator"
                    operator: Exists
      tolerations:
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: "clustertrace:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuagent, --daemon]
          args:
            - --dir=/clustertrace
            - --spool=/var/lib/clustertrace
            - --collector=clustertrace-collector.clustertrace.svc:7317
          env:
            - name: CLUSTERTRACE_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: CLUSTERTRACE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: "clustertrace-token"
                  key: token
            # NVIDIA's runtime then provides NVML, without allotting a GPU.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
            # The pod's own sysfs has neither the node's interfaces nor any RDMA counters.
            - name: CLUSTERTRACE_SYSFS
              value: /host/sys
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # A ring is private to the user of its pod.
              add: [DAC_OVERRIDE]
          readinessProbe:
            exec:
              command: [gpuagent, --daemon, --check, --dir=/clustertrace]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [gpuagent, --daemon, --check, --dir=/clustertrace]
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - name: shared
              mountPath: /clustertrace
            - name: spool
              mountPath: /var/lib/clustertrace
            # Not all of /sys, where the cgroups and other mounts below it would stay writable.
            - name: sys-class
              mountPath: /host/sys/class
              readOnly: true
            - name: sys-devices
              mountPath: /host/sys/devices
              readOnly: true
      volumes:
        - name: shared
          hostPath:
            path: "/dev/shm/clustertrace"
            type: DirectoryOrCreate
        - name: spool
          hostPath:
            path: "/var/lib/clustertrace"
            type: DirectoryOrCreate
        - name: sys-class
          hostPath:
            path: /sys/class
            type: Directory
        - name: sys-devices
          hostPath:
            path: /sys/devices
            type: Directory
---
# Source: clustertrace/templates/collector.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clustertrace-collector
  namespace: "clustertrace"
  labels:
    app.kubernetes.io/name: clustertrace
    app.kubernetes.io/instance: "clustertrace"
    app.kubernetes.io/component: collector
    app.kubernetes.io/version: "0.1.0"
spec:
  # One collector at a time serves the volume. The agents spool in between.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: clustertrace
      app.kubernetes.io/instance: "clustertrace"
      app.kubernetes.io/component: collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: clustertrace
        app.kubernetes.io/instance: "clustertrace"
        app.kubernetes.io/component: collector
      annotations:
        kubectl.kubernetes.io/default-container: collector
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      serviceAccountName: clustertrace-collector
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: collector
          image: "clustertrace:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [collector, serve]
          args:
            - --dir=/data/jobs
            - --listen=:7317
            - --http=:7318
            - --keep-for=7d
            - --keep-size=80G
          env:
            - name: CLUSTERTRACE_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: CLUSTERTRACE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: "clustertrace-token"
                  key: token
            - name: TMPDIR
              value: /tmp
          ports:
            - {name: events, containerPort: 7317, protocol: TCP}
            - {name: pings, containerPort: 7317, protocol: UDP}
            - {name: http, containerPort: 7318, protocol: TCP}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # A restart would not help a collector that is only full.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            limits:
              cpu: "4"
              memory: 4Gi
            requests:
              cpu: 500m
              memory: 512Mi
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
        - name: hand-over
          image: "clustertrace:0.1.0"
          imagePullPolicy: IfNotPresent
          command:
            - bash
            - -c
            - |
              #!/bin/bash
              # Keeps what Prometheus needs in the Secret $SECRET: the read-only token, and the certificate to
              # trust. Both follow from the collector's token, so no template can compute them.
              set -euo pipefail
              trap 'exit 0' TERM
              token=$(collector token --read-only | tr -d '\n' | base64 -w0)
              authority=$(collector token --authority | base64 -w0)
              host=$KUBERNETES_SERVICE_HOST
              [[ $host != *:* ]] || host="[$host]"
              # Neither token appears in a command line.
              patch() {
                curl --fail --silent --show-error --max-time 20 --noproxy '*' --output /dev/null \
                  --cacert /account/ca.crt --header @<(echo "Authorization: Bearer $(</account/token)") \
                  --request PATCH --header 'Content-Type: application/merge-patch+json' \
                  --data @<(echo "$2") "https://$host:$KUBERNETES_SERVICE_PORT/$1"
              }
              hand_over() {
                patch "api/v1/namespaces/$NAMESPACE/secrets/$SECRET" \
                  "{\"data\": {\"token\": \"$token\", \"ca.crt\": \"$authority\"}}" || return
                [[ ${POD_MONITOR-} ]] || return 0
                # The Prometheus Operator does not watch Secrets here, but reads them when a label changes.
                digest=$(sha256sum <<<"$authority")
                patch "apis/monitoring.coreos.com/v1/namespaces/$NAMESPACE/podmonitors/$POD_MONITOR" \
                  "{\"metadata\": {\"labels\": {\"clustertrace/authority\": \"${digest:0:16}\"}}}"
              }
              # Again from time to time, since a tool that applies the chart may empty the Secret.
              while true; do
                if hand_over; then
                  sleep 600 &
                else
                  echo "warning: cannot hand the read-only token to Prometheus yet; this pod must reach" \
                    "the API server, or else set prometheus.enabled=false" >&2
                  sleep 30 &
                fi
                wait $!
              done
          env:
            - name: CLUSTERTRACE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: "clustertrace-token"
                  key: token
            - name: NAMESPACE
              value: "clustertrace"
            - name: SECRET
              value: clustertrace-prometheus
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 128Mi}
          # The collector's own container gets no access to the API server.
          volumeMounts:
            - name: account
              mountPath: /account
              readOnly: true
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: "clustertrace-data"
        - name: tmp
          emptyDir: {}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
# The chart and the lines above: c416f4b0c7f0b7f4
