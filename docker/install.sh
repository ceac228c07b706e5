#!/usr/bin/env bash
# The image's install steps: install.sh VENV, run from the repository's root.
# With TORCH_INDEX_URL, torch comes from that index, such as PyTorch's for CUDA 12 or for CPUs.
set -euo pipefail
python3 -m venv "$1"
pip=("$1/bin/pip" install --no-cache-dir --constraint constraints.txt)
if [[ -n ${TORCH_INDEX_URL:-} ]]; then
  "${pip[@]}" --index-url "$TORCH_INDEX_URL" --no-deps torch torchvision
fi
"${pip[@]}" '.[dicom,heic,server]'
"$1/bin/reap" --help
# `reap --help` loads no torch. This fails if torch and torchvision are from different builds.
"$1/bin/python" -c 'import timm'
