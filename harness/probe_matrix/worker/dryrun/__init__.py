"""The stand-in for NVIDIA's libraries, on which CUDA calls are made without a GPU.

PyTorch checks devices, dtypes and arguments on the host, and only then launches a kernel. On the
stand-in all of that code runs, and the launch does nothing. docs/how-it-works.md says what that
shows.
"""
