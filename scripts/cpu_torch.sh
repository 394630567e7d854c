#!/bin/sh
# On Linux without an NVIDIA GPU, installs torch's CPU build, which spares some 6 GB of CUDA libraries.
# Where that build cannot be had, it installs nothing, and the requirements then bring the usual one.
python=$1
shift
if [ "$(uname)" != Linux ] || nvidia-smi >/dev/null 2>&1 || "$python" -c 'import torch' 2>/dev/null; then
  exit 0
fi
"$python" -m pip install --quiet uv &&
  UV_HTTP_RETRIES=0 "$python" -m uv pip install --python "$python" --torch-backend cpu 'torch>=2.8' torchvision "$@" ||
  echo "The CPU build of torch is not available here, so the usual one is installed."
