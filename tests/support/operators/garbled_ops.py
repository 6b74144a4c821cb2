"""Real operators whose messages, warnings and stderr hold control characters."""

import os
import warnings

import torch

TEXT = "before\x1b[2J\x1b]0;title\x07\x08\x7f\x9b31m\u202e\x0c\rafter"
_library = torch.library.Library("garbled", "DEF")


def operator(kernel):
    _library.define(f"{kernel.__name__}(Tensor x) -> Tensor")
    _library.impl(kernel.__name__, kernel, "CPU")


@operator
def refuses(x):
    if x.dtype == torch.float32:
        raise RuntimeError(f"Float is not supported {TEXT}\n{TEXT}")
    return x.clone()


@operator
def always_raises(x):
    raise type("Odd\x1b[2JError", (Exception,), {})(TEXT)


@operator
def crashes(x):
    if x.dtype == torch.float32:
        os.write(2, TEXT.encode())
        os.abort()
    return x.clone()


@operator
def fails_a_check(x):
    warnings.warn(f"this is deprecated {TEXT}", DeprecationWarning, stacklevel=1)
    if x.dtype == torch.float32 and not x.numel():
        raise RuntimeError(TEXT)
    return x.clone()


@operator
def names_an_encoding(x):
    if x.dtype == torch.float32:
        raise RuntimeError("Float is not supported by the encoding: packed")
    return x.clone()
