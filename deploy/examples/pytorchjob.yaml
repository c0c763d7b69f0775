# A job of Kubeflow's Training Operator, traced through the DaemonSet as by gpuagent --pytorch. The
# image and command stand for yours.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train-torch
spec:
  nprocPerNode: "2"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: pytorch
              image: your-training-image
              command: [torchrun, train.py]
              resources:
                limits: {nvidia.com/gpu: 2}
              env:
                - name: POD_UID
                  valueFrom: {fieldRef: {fieldPath: metadata.uid}}
                - name: POD_NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
                - {name: CLUSTERTRACE_JOB, value: $(POD_NAMESPACE).train-torch}
                - {name: CLUSTERTRACE_DIR, value: /clustertrace/rings}
                - {name: CLUSTERTRACE_PROBE, value: /clustertrace/probe/libclustertrace_probe.so}
                - {name: CUDA_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
                - {name: NVTX_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
                - {name: NCCL_PROFILER_PLUGIN, value: $(CLUSTERTRACE_PROBE)}
                - {name: LD_PRELOAD, value: $(CLUSTERTRACE_PROBE)}
                - {name: CLUSTERTRACE_PYTORCH, value: "1"}
                # This replaces the image's PYTHONPATH. If it has one, add it after a colon.
                - {name: PYTHONPATH, value: /clustertrace/probe/clustertrace/python}
              volumeMounts:
                - {name: clustertrace, mountPath: /clustertrace/probe, subPath: probe, readOnly: true}
                - {name: clustertrace, mountPath: /clustertrace/rings, subPathExpr: pods/$(POD_UID)}
          volumes:
            - name: clustertrace
              hostPath: {path: /dev/shm/clustertrace, type: DirectoryOrCreate}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
