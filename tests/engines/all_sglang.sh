#!/usr/bin/env bash
# Tests the plugin against the newest SGLang, on PyTorch's CPU build: its classes, then whole servers.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"
release=1.0.1
environment=$cache/sglang-$release

# SGLang's own requirements would bring several gigabytes of CUDA.
install_sglang() {
  install_conda_packages "$environment" 'pytorch 2.13.* cpu*' 'python 3.12.*' torchvision numpy pip
  local pip=("$environment/bin/python" -m pip install --quiet --root-user-action=ignore)
  "${pip[@]}" aiohttp anthropic blake3 cloudpickle dill easydict einops fastapi gguf interegular \
    ipython jsonschema loguru meteorjson msgspec nvidia-ml-py openai==2.8.0 openai-harmony==0.0.4 \
    partial-json-parser prometheus-client psutil pybase64 python-multipart pyzmq requests scipy \
    sentencepiece setproctitle soundfile tiktoken transformers==5.19.0 triton==3.7.1 uvicorn \
    uvloop xxhash zstandard
  "${pip[@]}" --no-deps "sglang==$release" apache-tvm-ffi==0.1.11 compressed-tensors==0.18.0 \
    xgrammar==0.2.9
}
install_once "$environment" install_sglang
source "$here/../scratch_package.sh"
python=$environment/bin/python
"$python" -m truesum run -- "$python" -B "$here/sglang_classes_test.py"
"$python" -B "$here/sglang_job.py" logs --cpu --filter qwen3:llama:qwen2:pipeline:sums
