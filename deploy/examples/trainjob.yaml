# A job of Kubeflow Trainer 2.2 or later, traced through the DaemonSet as by gpuagent --pytorch. The
# image and command stand for yours.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train-trainer
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    image: your-training-image
    command: [torchrun, train.py]
    numNodes: 2
    numProcPerNode: 2
    resourcesPerNode:
      limits: {nvidia.com/gpu: 2}
    # Trainer refuses this container's variables in a patch, so they go here.
    env:
      - name: POD_UID
        valueFrom: {fieldRef: {fieldPath: metadata.uid}}
      - name: POD_NAMESPACE
        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      - {name: CLUSTERTRACE_JOB, value: $(POD_NAMESPACE).train-trainer}
      - {name: CLUSTERTRACE_DIR, value: /clustertrace/rings}
      - {name: CLUSTERTRACE_PROBE, value: /clustertrace/probe/libclustertrace_probe.so}
      - {name: CUDA_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
      - {name: NVTX_INJECTION64_PATH, value: $(CLUSTERTRACE_PROBE)}
      - {name: NCCL_PROFILER_PLUGIN, value: $(CLUSTERTRACE_PROBE)}
      - {name: LD_PRELOAD, value: $(CLUSTERTRACE_PROBE)}
      - {name: CLUSTERTRACE_PYTORCH, value: "1"}
      # This replaces the image's PYTHONPATH. If it has one, add it after a colon.
      - {name: PYTHONPATH, value: /clustertrace/probe/clustertrace/python}
  runtimePatches:
    # Any name of the form DOMAIN/PATH.
    - manager: clustertrace/tracing
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        securityContext: {runAsNonRoot: true, runAsUser: 1000}
                        containers:
                          - name: node
                            # A patch can mount each volume only once, so there are two.
                            volumeMounts:
                              - name: clustertrace-probe
                                mountPath: /clustertrace/probe
                                subPath: probe
                                readOnly: true
                              - name: clustertrace-rings
                                mountPath: /clustertrace/rings
                                subPathExpr: pods/$(POD_UID)
                        volumes:
                          - name: clustertrace-probe
                            hostPath: {path: /dev/shm/clustertrace, type: DirectoryOrCreate}
                          - name: clustertrace-rings
                            hostPath: {path: /dev/shm/clustertrace, type: DirectoryOrCreate}
