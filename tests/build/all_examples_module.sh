#!/usr/bin/env bash
# The examples, with truesum declared in MODULE.bazel, built as a dependent would build them: with
# the machine's own compiler and CUDA 13.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/examples.sh"

cuda=${CUDA_HOME:-/usr/local/cuda}
if [[ $("$cuda/bin/nvcc" --version 2>&1) != *'release 13.'* ]]; then
  install_once "$cache/cuda-13.0" make_venv "$cache/cuda-13.0" --no-deps \
    nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-nvtx==13.0.85
  cuda=$(echo "$cache"/cuda-13.0/lib/python*/site-packages/nvidia/cu13)
fi
options+=(--repo_env=CC=gcc --repo_env=BAZEL_LINKOPTS= "--repo_env=CUDA_HOME=$cuda")

install_base=$("${bazel[@]}" info install_base)
options+=(--config=module --lockfile_mode=off)
if [[ -e $(nccl_distdir)/offline ]]; then
  "$root/tests/build/offline_modules.sh" "$work/modules" "$install_base" >"$work/overrides"
  mapfile -t -O "${#options[@]}" options <"$work/overrides"
fi

run_examples
# The pinned NCCL has other paths here, so compiling it would miss the cache.
"${bazel[@]}" build "${options[@]}" --nobuild :nccl_with_truesum
