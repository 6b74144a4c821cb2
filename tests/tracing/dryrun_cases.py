"""A script for test_dryrun.py. Every call runs on the CPU.

A line that ends in `fails` or `unknown`, and words of the reason, is to get that answer for CUDA.
Every other line is to be accepted.
"""

import numpy
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
MEAN = torch.ones(4)
PLACED = torch.ones(4).to(device)
x = torch.rand(4, 4)
ids = torch.tensor([[1, 2, 3], [4, 5, 0]])
library = torch.library.Library("cases", "DEF")
library.define("cpu_only(Tensor x) -> Tensor")
library.impl("cpu_only", torch.clone, "CPU")
library.define("anywhere(Tensor x) -> Tensor")
library.impl("anywhere", torch.clone, "CompositeExplicitAutograd")


class LeftBehind(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = torch.ones(4)
        self.listed = [torch.ones(4)]
        self.layers = [nn.Linear(4, 4)]
        self.placed = torch.ones(4, device=device)
        self.number = torch.tensor(2.0)
        self.lazy = torch.ones(4)
        self.register_buffer("buffer", (ids @ ids.T).sum() * torch.ones(4))

    def forward(self, x):
        x + self.plain  # fails: stays on the CPU
        x + self.listed[0]  # fails: stays on the CPU
        self.layers[0](x)  # fails: stays on the CPU
        nn.PReLU(4)(x)  # unknown: cannot tell
        x + MEAN  # fails: stays on the CPU
        x + torch.arange(4).float().exp()  # fails: stays on the CPU
        x + torch.ones(4, device="cpu")  # fails: stays on the CPU
        x + torch.from_numpy(numpy.ones(4, "float32"))  # fails: stays on the CPU
        x + torch.FloatTensor([1, 2, 3, 4])  # fails: stays on the CPU
        x + x.type(torch.FloatTensor)  # fails: stays on the CPU
        x + x.cpu()  # fails: stays on the CPU
        torch.ones(4)[x.argmax(0)]  # fails: indices should be
        x.numpy()  # fails: Use Tensor.cpu()
        numpy.asarray(x * 2)  # fails: Use Tensor.cpu()
        if self.lazy.device != x.device:
            self.lazy = self.lazy.to(x.device)
        x / self.lazy  # unknown: cannot tell

        x + self.buffer + self.number + PLACED + self.placed + x.new_ones(4) + torch.ones_like(x)
        x + torch.ones(4, device=x.device) + torch.ones(4, device=device)
        x + self.plain.to(x.device) + self.plain.type_as(x) + self.plain.to(x)
        x[torch.tensor([0, 1])] + x[[0, 1]]
        x.cpu().numpy(), x.to("cpu").numpy(), x.numpy(force=True), x.tolist(), self.plain.numpy()
        x.cpu().long() @ torch.ones(4, 4, dtype=torch.int64)
        x + self.plain  # fails: stays on the CPU
        return x + 1


class Arguments(nn.Module):
    def forward(self, x):
        x @ x
        x.long() @ x.long()  # fails: not implemented for 'Long'

        torch.histogram(x, 3)  # fails: no kernel
        torch.ops.cases.cpu_only(x)  # fails: no kernel
        torch.ops.cases.anywhere(x)  # unknown: no extension
        torchvision.ops.roi_align(x[None, None], x[:1, :1].repeat(1, 5) * 0, 2)
        heads = x[None, None]
        F.scaled_dot_product_attention(heads, heads, heads)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            F.scaled_dot_product_attention(heads, heads, heads)  # fails: No available kernel
        torch.use_deterministic_algorithms(True)
        x.histc()  # fails: deterministic
        torch.use_deterministic_algorithms(False)
        x.histc()
        torch.linalg.inv(x + torch.eye(4, device=x.device) * 4)
        x.to_mkldnn().relu() if x.is_cuda else x[x > 0.5].sum().item()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(6, 4), nn.LSTM(4, 4, batch_first=True)

    def forward(self, ids, lengths):
        counted = (ids != 0).sum(1)
        words = self.embed(ids)
        pack_padded_sequence(words, counted, True)  # fails: should be a 1D CPU int64 tensor
        pack_padded_sequence(words, counted.cpu(), True, enforce_sorted=False)
        packed = pack_padded_sequence(words, lengths, True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0])[0]


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        gradient + torch.ones(4, device=gradient.device)
        gradient * torch.ones(4, 4)  # unknown: cannot tell
        return torch.mv(gradient.int(), gradient.int()[0]) + gradient  # fails: 'Int'


def backward_passes():
    leaf = torch.rand(4, 4, requires_grad=True)
    gru = nn.GRU(4, 4)
    gru(leaf)[0].sum().backward()
    gru.eval()(leaf)
    gru(leaf)[0].sum().backward()  # fails: in the backward pass, refused: cudnn RNN backward
    output = gru.train()(leaf)[0]  # fails: in a second backward pass
    torch.autograd.grad(output.sum(), leaf, create_graph=True)[0].norm().backward()
    Product.apply(leaf).sum().backward()
    checkpoint(nn.Linear(4, 4), leaf, use_reentrant=True).sum().backward()
    checkpoint(nn.Linear(4, 4), leaf, use_reentrant=False).sum().backward()


def training():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(True), nn.Flatten())
    optimizer = torch.optim.AdamW(model.parameters())
    data = TensorDataset(torch.rand(4, 1, 4, 4), torch.tensor([0, 1, 1, 0]))
    for images, labels in DataLoader(data, 2, shuffle=True):
        scores = model(images)
        F.cross_entropy(scores, labels).backward()
        optimizer.step()
        images.numpy(), labels.numpy(), scores.detach().cpu().numpy()
        F.nll_loss(scores, labels.to(device)), (scores.argmax(1).cpu() == labels).sum()
        nn.CrossEntropyLoss()(scores.cpu(), labels)
        scores.detach().numpy()  # fails: Use Tensor.cpu()


def autocast():
    with torch.autocast("cpu", torch.bfloat16):
        halves = nn.Linear(4, 4)(x)
        halves.softmax(0)
        torch.linalg.qr(halves)  # fails: BFloat16
        F.binary_cross_entropy(halves.sigmoid(), x)  # fails: unsafe to autocast
    with torch.autocast("cuda"):
        x.exp()


def shifted(x):
    return x - torch.ones(4)


def other_kinds():
    q = torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)
    q.dequantize()
    torch.ops.quantized.cat([q, q], 0, 0.1, 0)  # fails: no kernel
    nn.quantized.Linear(4, 4)(q)  # unknown: packed weights
    torch.quantize_per_channel(x, x[0], ids.new_zeros(4), 0, torch.qint8).dequantize()
    torch.sparse.mm(x.to_sparse(), x), x.to_sparse_csr() @ x
    torch.nested.nested_tensor([x, x[:2]]).relu()
    torch.masked.masked_tensor(x, x > 0).cos()  # unknown: subclass
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    with torch.no_grad():
        encoder.eval()(x[None], src_key_padding_mask=torch.tensor([[False, False, False, True]]))
    torch.jit.script(nn.Linear(4, 4))(x)
    torch.jit.script(shifted)(x)  # fails: on the same device


LeftBehind()(x)
Arguments()(x)
Recurrent()(ids, torch.tensor([3, 2])).sum().backward()
backward_passes()
training()
autocast()
other_kinds()
