"""This package holds kernels in C for training in fp32 on a CPU. Start reading at `library.py`, which compiles them.

Each Python module wraps the C file of its name. A wrapper passes inputs that its C code cannot take to the portable
kernel, so it serves any model.
"""
