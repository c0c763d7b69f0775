# An Open MPI job of Kubeflow's MPI Operator, traced through the DaemonSet. The image and command
# stand for yours. ssh gives the ranks none of their pod's variables, so mpirun sets them.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train-mpi
spec:
  slotsPerWorker: 4
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: your-training-image
              env:
                - name: POD_NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
                - {name: PROBE, value: /clustertrace/probe/libclustertrace_probe.so}
              command: [mpirun, --allow-run-as-root, -np, "8"]
              args: [
                -x, CLUSTERTRACE_JOB=$(POD_NAMESPACE).train-mpi,
                -x, CLUSTERTRACE_DIR=/clustertrace/rings,
                -x, CLUSTERTRACE_PROBE=$(PROBE),
                -x, CUDA_INJECTION64_PATH=$(PROBE),
                -x, NVTX_INJECTION64_PATH=$(PROBE),
                -x, NCCL_PROFILER_PLUGIN=$(PROBE),
                -x, LD_PRELOAD=$(PROBE),
                ./train,
              ]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: your-training-image
              resources:
                limits: {nvidia.com/gpu: 4}
              env:
                - name: POD_UID
                  valueFrom: {fieldRef: {fieldPath: metadata.uid}}
              volumeMounts:
                - {name: clustertrace, mountPath: /clustertrace/probe, subPath: probe, readOnly: true}
                - {name: clustertrace, mountPath: /clustertrace/rings, subPathExpr: pods/$(POD_UID)}
          volumes:
            - name: clustertrace
              hostPath: {path: /dev/shm/clustertrace, type: DirectoryOrCreate}
