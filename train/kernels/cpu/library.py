"""This module compiles the C kernels for this CPU at their first use, keeps the result, and calls into it."""

import ctypes
import hashlib
import logging
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.atomic import atomic_write
from polyhead.train.kernels.compile_cache import private_folder

log = logging.getLogger(__name__)

WHOLE_VECTORS = 16  # A width must be a multiple of this, which is the most floats that a CPU's vector holds.

# GCC's OpenMP is the one that torch has loaded, so the kernels run on torch's own threads.
_COMPILER = ("gcc", "-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC")
_SOURCES = Path(__file__).parent


class Unavailable(Exception):
    """Says why the kernels cannot be compiled or loaded on this host."""


@cache
def is_available() -> bool:
    """Return whether the kernels can be used here. They are tuned for x86 with AVX2 or AVX-512, and need gcc."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    try:
        load()
    except Unavailable as error:
        log.info("the fastest CPU kernels cannot be compiled (%s), so slower ones are used", error)
        return False
    return True


@cache
def load() -> ctypes.CDLL:
    """Return the compiled kernels, or raise `Unavailable`."""
    try:
        # The compiler's macros name its version and this CPU's instructions.
        macros = _compile("-dM", "-E", "-x", "c", "-")
        texts = [file.read_bytes() for file in sorted(_SOURCES.glob("*.[ch]"))]
        name = hashlib.sha256(repr((_COMPILER, sorted(macros.splitlines()), texts)).encode()).hexdigest()[:24]
        with tempfile.TemporaryDirectory(prefix="polyhead-kernels-") as spare:
            file = (private_folder("kernels") or Path(spare)) / f"{name}.so"
            if not file.exists():
                with atomic_write(file) as partial:
                    _compile("-shared", "-o", str(partial), *map(str, sorted(_SOURCES.glob("*.c"))), "-lm")
            return ctypes.CDLL(str(file))
    except subprocess.CalledProcessError as error:
        lines = error.stderr.strip().splitlines() or [f"status {error.returncode}"]
        raise Unavailable(f"gcc failed: {next((line for line in lines if 'error' in line), lines[0])}") from None
    except OSError as error:
        raise Unavailable("gcc is not installed" if error.filename == "gcc" else str(error)) from None


def _compile(*arguments: str) -> str:
    command = [*_COMPILER, *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, errors="replace", check=True).stdout


def takes(*tensors: Tensor, also: torch.dtype | None = None) -> bool:
    """Return whether the C code can work on these tensors: fp32 on the CPU, not empty, with rows of whole vectors."""
    dtypes = torch.float32, also
    return all(x.dtype in dtypes and x.is_cpu and x.numel() and x.shape[-1] % WHOLE_VECTORS == 0 for x in tensors)


def address(tensor: Tensor | None) -> int | None:
    """Return where a tensor's data starts, or None, which C gets as NULL."""
    return None if tensor is None else tensor.data_ptr()


def call(name: str, *arguments: Any) -> int:
    """Call a C function with these arguments and then torch's number of threads.

    A tensor is passed as its address, an int as a long, a float as a double and a structure by reference.
    """
    return int(getattr(load(), name)(*map(_converted, (*arguments, torch.get_num_threads()))))


def _converted(value: Any) -> Any:
    if isinstance(value, int):
        return ctypes.c_long(value)
    if isinstance(value, float):
        return ctypes.c_double(value)
    return ctypes.byref(value) if isinstance(value, ctypes.Structure) else ctypes.c_void_p(address(value))
