#!/bin/sh
# Install the build of torch that TORCH_BUILD names. Without it, keep a GPU build that is installed, or else install the
# build that fits this machine. A cluster's login node has no GPU, though its jobs will, so set TORCH_BUILD there.
# Usage: install_torch.sh PYTHON torch==VERSION. With PYTHON alone, print the build that is installed, if any.
set -eu
python=$1

found=$("$python" -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null || true)
case $found in
    *+*) installed=${found#*+} ;;
    *) installed=${found:+default} ;;
esac
[ $# -gt 1 ] || { echo "$installed" && exit; }
version=${2#torch==}

fail() { echo "error: $*" >&2 && exit 2; }

# Print the least value of a figure over the GPUs, and then the greatest. An old driver knows no compute_cap.
span() {
    nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null | grep '^[0-9]' | sort -n | sed -n '1p;$p'
}

# The default build, for CUDA 13, needs driver 580 and has code for compute capability 7.5 (Turing) and later.
# cu126 has code for 5.0 to 9.0, and cu129 for 7.5 and later.
fitting() {
    nvidia-smi -L 2>/dev/null | grep -q '^GPU' || { echo cpu && return; } # a twentieth of the download
    driver=$(span driver_version | head -n 1 | cut -d . -f 1)
    set -- $(span compute_cap | tr -d .) 75 75
    if [ "$1" -lt 75 ]; then
        [ "$2" -lt 100 ] || fail "no build of torch suits both this machine's oldest GPU and its newest. Set TORCH_BUILD."
        echo cu126
    elif [ "${driver:-0}" -ge 580 ]; then
        echo default
    elif [ "$2" -ge 100 ]; then
        echo cu129
    else
        echo cu126
    fi
}

case ${TORCH_BUILD:-$installed} in
    "" | cpu) build=${TORCH_BUILD:-$(fitting)} ;;
    *) build=${TORCH_BUILD:-$installed} ;;
esac

# The CUDA libraries of two GPU builds have different package names but the same files, so all are written anew.
case $installed in
    "" | cpu | "$build") again= ;;
    *) again=--force-reinstall ;;
esac
install() { "$python" -m pip install --quiet $again "$@"; }

echo "installing torch $version, $build build" >&2
if [ "$build" = default ]; then
    install "torch===$version" # with ==, any build of that version would do
elif ! install "torch==$version+$build" 2>/dev/null &&
    ! install "torch==$version+$build" --index-url "https://download.pytorch.org/whl/$build"; then
    [ "$build" = cpu ] || fail "the $build build of torch $version cannot be had. Set TORCH_BUILD to another."
    echo "warning: the cpu build cannot be had; installing the default one, which runs on CPUs too" >&2
    install "torch===$version"
fi
