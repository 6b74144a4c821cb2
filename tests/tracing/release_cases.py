"""Calls that some releases lack. As a script, it prints which of them this torch runs."""

import json
import warnings

import torch
from torch import nn
from torch.nn import functional as F

X = torch.ones(1, 2, 4, 4)
MATRIX = torch.eye(3)
GQA = {"enable_gqa": True}

# Each call, with the first release that takes it.
SINCE = {
    "gqa": (2, 5, lambda: F.scaled_dot_product_attention(X, X, X, enable_gqa=True)),
    "gqa-off": (2, 5, lambda: F.scaled_dot_product_attention(X, X, X, enable_gqa=False)),
    "gqa-unpacked": (2, 5, lambda: F.scaled_dot_product_attention(X, X, X, **GQA)),
    "scale": (2, 1, lambda: F.scaled_dot_product_attention(X, X, X, scale=0.5)),
    "attention": (2, 0, lambda: F.scaled_dot_product_attention(X, X, X, is_causal=True)),
    "any-dims": (2, 2, lambda: X.bool().any(dim=(0, 1))),
    "any-dim": (1, 4, lambda: X.bool().any(dim=0)),
    "tanh-gelu": (1, 12, lambda: F.gelu(X, approximate="tanh")),
    "gelu": (1, 4, lambda: F.gelu(X)),
    "squeeze-dims": (2, 0, lambda: X.squeeze((0, 1))),
    "clamp-tensor": (1, 9, lambda: X.clamp(min=X)),
    "same-padding": (1, 9, lambda: F.conv2d(X, X[..., :3, :3], padding="same")),
    "correction": (1, 9, lambda: X.var(dim=1, correction=0)),
    "stable": (1, 9, lambda: X.sort(dim=1, stable=True)),
    "decimals": (1, 11, lambda: X.round(decimals=2)),
    "antialias": (1, 11, lambda: F.interpolate(X, size=2, mode="bilinear", antialias=True)),
    "smoothing": (1, 10, lambda: F.cross_entropy(MATRIX, MATRIX[0].long(), label_smoothing=0.1)),
    "rms-norm": (2, 4, lambda: nn.RMSNorm(4)(X)),
    "no-bias": (2, 1, lambda: nn.LayerNorm(4, bias=False)(X)),
    "layer-norm": (1, 4, lambda: nn.LayerNorm(4, eps=1e-3)(X)),
    "convolution": (1, 4, lambda: nn.Conv2d(2, 2, 3, stride=2, padding=1, bias=False)(X)),
    "uint16": (2, 3, lambda: X.to(torch.uint16)),
    "float8": (2, 1, lambda: X.to(torch.float8_e4m3fn)),
    "default-device": (2, 3, lambda: X.to(torch.get_default_device())),
    "generator": (2, 2, lambda: nn.init.normal_(X.clone(), generator=torch.Generator())),
    "padding-side": (2, 5, lambda: nn.utils.rnn.pad_sequence([MATRIX], padding_side="left")),
    "pad-sequence": (1, 4, lambda: nn.utils.rnn.pad_sequence([MATRIX], batch_first=True)),
    "factories": (1, 4, lambda: torch.zeros(2, 3, dtype=torch.int64) + torch.arange(3)),
    "reductions": (1, 4, lambda: X.sum(dim=1, keepdim=True).mean().exp()),
    "out": (1, 4, lambda: torch.add(X, X, alpha=2, out=X.clone())),
    "views": (1, 4, lambda: torch.cat([X, X], dim=1).permute(0, 2, 1, 3).reshape(-1)[1:]),
}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = {}
    for name, (_, _, call) in SINCE.items():
        try:
            call()
            runs[name] = True
        except Exception:
            runs[name] = False
    print(json.dumps(runs))
