# A job that brings its own daemon, for namespaces that enforce the restricted Pod Security level.
# It needs Kubernetes 1.29, a Secret with its job's token in its namespace, and on that namespace the
# label clustertrace/sidecars=allowed. The training image and command stand for yours.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-sidecar
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        # Any, but the same for both containers.
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: clustertrace
          image: clustertrace:0.1.0
          # It starts before the job, and is stopped after it.
          restartPolicy: Always
          command: [gpuagent, --daemon]
          args:
            - --dir=/clustertrace
            - --spool=/spool
            - --collector=clustertrace-collector.clustertrace.svc:7317
          env:
            - name: CLUSTERTRACE_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: CLUSTERTRACE_TOKEN
              valueFrom: {secretKeyRef: {name: clustertrace-token, key: token}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            exec:
              command: [gpuagent, --daemon, --check, --dir=/clustertrace]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi}
          volumeMounts:
            - {name: clustertrace, mountPath: /clustertrace}
            - {name: clustertrace-spool, mountPath: /spool}
      containers:
        - name: train
          image: your-training-image
          command: [./train]
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: CLUSTERTRACE_JOB, value: $(POD_NAMESPACE).train-sidecar}
            - {name: CLUSTERTRACE_DIR, value: /clustertrace/rings}
            - {name: CLUSTERTRACE_PROBE, value: /clustertrace/probe/libclustertrace_probe.so}
            - {name: CUDA_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
            - {name: NVTX_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
            - {name: NCCL_PROFILER_PLUGIN, value: $(CLUSTERTRACE_PROBE)}
          volumeMounts:
            - {name: clustertrace, mountPath: /clustertrace/probe, subPath: probe, readOnly: true}
            - {name: clustertrace, mountPath: /clustertrace/rings, subPath: pods/train}
      volumes:
        - name: clustertrace
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        - name: clustertrace-spool
          emptyDir: {}
