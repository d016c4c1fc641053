#!/usr/bin/env bash
# Tests the plugin against the newest vLLM's real classes, on PyTorch's CPU build.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"
release=0.36.0
environment=$cache/vllm-$release

# vLLM's own requirements would bring several gigabytes of CUDA.
install_vllm() {
  install_conda_packages "$environment" 'pytorch 2.14.* cpu*' 'python 3.13.*' numpy pip
  local pip=("$environment/bin/python" -m pip install --quiet --root-user-action=ignore)
  "${pip[@]}" aiohttp blake3 cachetools cbor2 cloudpickle depyf einops fastapi ijson jsonschema \
    lark llguidance loguru meteorjson mistral_common msgspec openai oss-harmony \
    partial-json-parser pillow prometheus_client protobuf psutil py-cpuinfo pybase64 pyzmq \
    requests sentencepiece setproctitle tiktoken transformers==5.27.1 uvloop
  "${pip[@]}" --no-deps "vllm==$release" apache-tvm-ffi==0.1.11 compressed-tensors==0.20.1 \
    xgrammar==0.2.9
}
install_once "$environment" install_vllm
source "$here/../scratch_package.sh"

python=$environment/bin/python
"$python" -m truesum run -- "$python" -B "$here/vllm_classes_test.py" --buffer "$@"
