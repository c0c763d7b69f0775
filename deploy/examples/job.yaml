# Two pods of one job, traced through the DaemonSet. The image and command stand for yours.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: train
          image: your-training-image
          command: [./train]
          resources:
            limits: {nvidia.com/gpu: 1}
          env:
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: WORLD_SIZE, value: "2"}
            # All that follows is for tracing.
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: CLUSTERTRACE_JOB, value: $(POD_NAMESPACE).train}
            - {name: CLUSTERTRACE_DIR, value: /clustertrace/rings}
            - {name: CLUSTERTRACE_PROBE, value: /clustertrace/probe/libclustertrace_probe.so}
            - {name: CUDA_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
            - {name: NVTX_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
            - {name: NCCL_PROFILER_PLUGIN, value: $(CLUSTERTRACE_PROBE)}
          volumeMounts:
            - {name: clustertrace, mountPath: /clustertrace/probe, subPath: probe, readOnly: true}
            - {name: clustertrace, mountPath: /clustertrace/rings, subPathExpr: pods/$(POD_UID)}
      volumes:
        - name: clustertrace
          hostPath: {path: /dev/shm/clustertrace, type: DirectoryOrCreate}
