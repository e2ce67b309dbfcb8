#!/bin/sh
# Install the build of torch that fits this machine. Usage: install_torch.sh PYTHON torch==VERSION
set -eu
python=$1
torch=$2

install() { "$python" -m pip install --quiet "$@"; }

if nvidia-smi -L 2>/dev/null | grep -q GPU; then
    # The default build needs a driver for CUDA 13.
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader | head -n 1 | cut -d . -f 1)
    if [ "$driver" -ge 580 ]; then fitting=default; else fitting=cu126; fi
else
    fitting=cpu  # a twentieth of the download
fi
# A cluster's login node has no GPU, though its jobs will: set TORCH_BUILD=default or cu126 there.
build=${TORCH_BUILD:-$fitting}

echo "installing $torch, $build build" >&2
if [ "$build" = default ]; then
    install "$torch"
else
    install "$torch+$build" 2>/dev/null ||
        install "$torch+$build" --index-url "https://download.pytorch.org/whl/$build" ||
        { echo "warning: the $build build cannot be had; installing the default one" >&2 && install "$torch"; }
fi
