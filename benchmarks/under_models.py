"""Holds `check --under onnx` and `--under export` against the real exporters, on fifteen models.

Ten are stock models with random weights. Five more have two unsupported calls planted in each. The
verdict has to be that of a plain script which exports the same model, runs it and compares it with
eager mode. Every planted call that stops the exporter has to be listed, at its line, and nothing
else in those five models may be.

    python benchmarks/under_models.py [NAME...]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

TRANSFORMS = ("onnx", "export")

HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
kwargs = {}
"""
VISION = """\
import torchvision
model = torchvision.models.get_model({name!r}, {options})
args = (torch.rand(1, 3, {size}, {size}),)
"""
TEXT = """\
import transformers
kind = transformers.{name}
model = kind(kind.config_class(vocab_size=100, pad_token_id=0, {options}))
args = ()
kwargs = dict(input_ids=torch.randint(1, 100, (2, 12)), attention_mask=torch.ones(2, 12).long())
"""
LAYERS = "hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64"
STOCK = {
    "resnet18": VISION.format(name="resnet18", options="", size=64),
    "mobilenet_v3_small": VISION.format(name="mobilenet_v3_small", options="", size=64),
    "vision_transformer": """\
import torchvision
model = torchvision.models.VisionTransformer(32, 8, 2, 2, 32, 64)
nn.init.normal_(model.heads.head.weight)
args = (torch.rand(2, 3, 32, 32),)
""",
    "lraspp": VISION.format(
        name="lraspp_mobilenet_v3_large", options="weights_backbone=None", size=64
    ),
    "faster_rcnn": """\
import torchvision
model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
    weights_backbone=None, num_classes=3, min_size=64, max_size=64
)
args = ([torch.rand(3, 64, 64)],)
""",
    "lstm": "model = nn.LSTM(8, 16, 2, batch_first=True)\nargs = (torch.randn(2, 5, 8),)\n",
    "transformer": """\
model = nn.Transformer(16, 2, 1, 1, 32, batch_first=True)
args = (torch.randn(2, 5, 16), torch.randn(2, 4, 16))
""",
    "bert": TEXT.format(name="BertModel", options=LAYERS),
    "gpt2": TEXT.format(name="GPT2LMHeadModel", options="n_embd=32, n_layer=2, n_head=2"),
    "llama": TEXT.format(name="LlamaForCausalLM", options=f"{LAYERS}, use_cache=False"),
}

# A comment says which exporters cannot take its line. `--under` has to find that out by itself.
PLANTED = {
    "resnet_with_operators": """\
import torchvision

class Running(nn.Module):
    def forward(self, x):
        return torch.cummax(x, 1).values  # planted: onnx

class Bessel(nn.Module):
    def forward(self, x):
        return torch.special.bessel_j1(x)  # planted: onnx

model = torchvision.models.resnet18()
model.layer1.append(Running())
model.layer3.append(Bessel())
args = (torch.rand(1, 3, 64, 64),)
""",
    "encoder_with_branches": """\
class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, x):
        if x.abs().mean() > 0.1:  # planted: onnx export
            x = self.layer(x)
        for _ in range(int((x[0, 0] > 0).sum())):  # planted: onnx export
            x = x * 0.9
        return x

model, args = Gated(), (torch.randn(2, 5, 16),)
""",
    "lstm_with_custom_operators": """\
@torch.library.custom_op("planted::smooth", mutates_args=())
def smooth(x: torch.Tensor) -> torch.Tensor:
    return x.tanh()

@torch.library.custom_op("planted::sharpen", mutates_args=())
def sharpen(x: torch.Tensor) -> torch.Tensor:
    return x * 3

class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 16, batch_first=True), nn.Linear(16, 4)

    def forward(self, x):
        x = smooth(x)  # planted: onnx export
        x = self.head(self.lstm(x)[0])
        return sharpen(x)  # planted: onnx export

model, args = Tagger(), (torch.randn(2, 5, 8),)
""",
    "bert_with_numpy_and_a_solver": TEXT.format(name="BertModel", options=LAYERS)
    + """\
class Whitened(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, **inputs):
        x = self.bert(**inputs).last_hidden_state[0]
        scale = x.detach().numpy().std()  # planted: onnx export
        gram = x @ x.T / float(scale) + 12 * torch.eye(12)
        return {"whitened": torch.linalg.solve(gram, x)}  # planted: onnx

model = Whitened(model)
""",
    "convnet_in_float64": """\
class Precise(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.exact = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3).double()

    def forward(self, x):
        x = self.stem(x).relu()
        x = self.exact(x.double()).float()  # planted: onnx
        return F.one_hot(x.argmax(1))  # planted: onnx export

model, args = Precise(), (torch.randn(1, 3, 12, 12),)
""",
}

CALL = "model.eval()\nmodel(*args, **kwargs)\n"
# It shares no code with probe-matrix.
EXPORT = """\
import sys
from torch.utils._pytree import tree_leaves

expected = model.eval()(*args, **kwargs)
try:
    if sys.argv[1] == "onnx":
        got = torch.onnx.export(model, args, kwargs=kwargs, verbose=False)(*args, **kwargs)
    else:
        got = torch.export.export(model, args, kwargs).module()(*args, **kwargs)
    torch.testing.assert_close(tree_leaves(got), tree_leaves(expected), rtol=1e-3, atol=1e-4)
except Exception as error:
    print("verdict: fails", type(error).__name__)
else:
    print("verdict: runs")
"""


class Row(NamedTuple):
    name: str
    transform: str
    real: str
    ours: str
    planted: set[int]
    listed: set[int]
    places: int
    real_seconds: float
    our_seconds: float

    @property
    def is_right(self) -> bool:
        is_listed = self.name in STOCK or self.listed == self.planted
        return self.real.split()[0] == self.ours and is_listed


def timed(*arguments: str) -> tuple[str, float]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if not done.stdout:
        raise SystemExit(done.stderr)
    return done.stdout, time.perf_counter() - start


def measure(name: str, transform: str, folder: Path) -> Row:
    source = HEAD + (STOCK | PLANTED)[name]
    checked, plain = folder / "model.py", folder / "plain.py"
    checked.write_text(source + CALL)
    plain.write_text(source + EXPORT)
    printed, real_seconds = timed(str(plain), transform)
    report, our_seconds = timed(
        "-m", "probe_matrix", "check", "--json", "--under", transform, str(checked)
    )
    outlook: dict[str, Any] = json.loads(report)["ahead"][0]
    failing = [answer for answer in outlook["operators"] if answer["verdict"] == "fails"]
    lines = enumerate(source.splitlines(), 1)
    return Row(
        name=name,
        transform=transform,
        real=printed.rpartition("verdict: ")[2].strip(),
        ours=outlook["verdict"],
        planted={number for number, line in lines if re.search(f"# planted:.*{transform}", line)},
        listed={answer["line"] for answer in failing},
        places=len({(it["line"], it["library_file"], it["library_line"]) for it in failing}),
        real_seconds=real_seconds,
        our_seconds=our_seconds,
    )


def main() -> int:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or STOCK | PLANTED:
            for transform in TRANSFORMS:
                row = measure(name, transform, Path(folder))
                rows.append(row)
                print(
                    f"{'ok   ' if row.is_right else 'WRONG'} {name:29} {transform:7}"
                    f"ours: {row.ours:8}{row.our_seconds:4.0f} s, {row.places} listed;"
                    f" real: {row.real_seconds:3.0f} s, {row.real}",
                    flush=True,
                )
    planted = [row for row in rows if row.name in PLANTED]
    same = sum(row.real.split()[0] == row.ours for row in rows)
    found = sum(len(row.planted & row.listed) for row in planted)
    print(f"{same} of {len(rows)} verdicts are the real exporter's.")
    print(f"{found} of {sum(len(row.planted) for row in planted)} planted failures are listed,")
    print(f"and {sum(len(row.listed - row.planted) for row in planted)} lines that are none.")
    print(f"check took {sum(row.our_seconds for row in rows):.0f} s in all,", end=" ")
    print(f"and the plain scripts {sum(row.real_seconds for row in rows):.0f} s.")
    return 0 if all(row.is_right for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
