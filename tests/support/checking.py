"""Models and records for the tests of `check`."""

import warnings

import torch
from torch import nn
from torch.ao import quantization

from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.store.record import Record


def quantized(tensor, dtype=torch.quint8):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.quantize_per_tensor(tensor, 0.1, 0, dtype)


def converted(model, *sample):
    """Static eager-mode quantization, with the observers that calibrate fastest."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.eval().qconfig = quantization.default_qconfig
        quantization.prepare(model, inplace=True)(*sample)
        return quantization.convert(model, inplace=True)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv = nn.Conv2d(2, 2, 1)
        self.join = nn.quantized.FloatFunctional()

    def forward(self, x):
        x = self.quant(x)
        return self.dequant(self.join.cat([x, self.conv(x)], 1))


def cell(op, key, status, dtype=None, evidence=Evidence.EXECUTED, engine=None, **more):
    target = key_named(key)
    dtype = dtype or target.default_dtype
    return Cell("env", op, key, target.device, dtype, engine, Status(status), evidence, **more)


def store(folder, release, *cells, engines=("x86", "qnnpack")):
    """Records a made-up release that has the operators of `cells`, and no others."""
    environment = Environment("env", release, "3.11.7", "linux-x86_64", (), engines, engines[0])
    schemas = {"env": {each.op: f"{each.op}(Tensor self) -> Tensor" for each in cells}}
    patterns = ("aten::*", "quantized::*")
    Record(folder).store(Results([environment], cells, patterns=patterns, schemas=schemas))
