# The image of the DaemonSet, the collector and the sidecar. From the top of the checkout:
#
#   buildah build -f deploy/Dockerfile -t clustertrace:0.1.0 .

# Debian 12, Ubuntu 22.04 or later. Training images need not match it.
ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
WORKDIR /source
COPY scripts/install-deps scripts/
RUN scripts/install-deps build && apt-get install -y --no-install-recommends python3-pip
# Only headers are needed, since the probe loads the job's own CUPTI, of CUDA 12 or 13.
RUN pip3 install --no-cache-dir --no-deps --only-binary :all: --target /cuda \
    nvidia-cuda-crt==13.0.88 nvidia-cuda-cupti==13.0.85 nvidia-cuda-runtime==13.0.96 \
    nvidia-nvtx==13.0.85
COPY . .
RUN scripts/build -DCMAKE_BUILD_TYPE=Release -DCUDAToolkit_ROOT=/cuda/nvidia/cu13 \
    && build/bin/gpuagent --version | grep -F '(with CUPTI, with NVTX, with Open MPI)' \
    && scripts/deb --build build /clustertrace.deb

FROM $BASE
COPY --from=build /clustertrace.deb /tmp/
# The chart hands Prometheus its token with curl.
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/clustertrace.deb curl \
    && apt-get clean \
    && rm -rf /tmp/clustertrace.deb /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 7317/tcp 7317/udp 7318/tcp
CMD ["collector", "--help"]
