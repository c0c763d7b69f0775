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
        - namespaceSelector:
            matchLabels:
              clustertrace/http: allowed
      ports:
        - {port: 7318, protocol: TCP}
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
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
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
          # It reads the stores of running jobs before it answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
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
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: "clustertrace-data"
        - name: tmp
          emptyDir: {}
# The chart and the lines above: b31425001352d5f6
