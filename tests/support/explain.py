"""The shared error texts, the damage that happens to them, and small records."""

import html
import json
import re
import textwrap
from pathlib import Path

from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult, TransformStage
from probe_matrix.store.record import Record
from support.results import cell, results

CASES = json.loads((Path(__file__).parents[1] / "errors/cases.json").read_text("utf-8"))
TEXTS = {case["name"]: case["text"] for case in CASES}
# Real errors of torch 2.14.1, NumPy and Python that are not about support, each with its call.
UNRELATED = [
    case["text"]
    for case in json.loads((Path(__file__).parents[1] / "errors/unrelated.json").read_bytes())
]
FREE = [
    case
    for case in CASES
    if case["name"]
    in (
        "sorting complex numbers",
        "an inverse in half",
        "float64 on MPS",
        "reshaping a sparse tensor",
    )
]
# The texts as PyTorch prints them, which is where damage starts.
INTACT = [
    case
    for case in CASES[: list(TEXTS).index("C++")]
    if case["errors"] and "\n  File" not in case["text"]
]
# Where a name without quotes begins or ends the sentence, it takes the record to tell a wrap.
_OPEN_ENDED = re.compile(r"Error: mylib::|(operator|operation|op:) \w+::\w+\.?$", re.MULTILINE)
WRAPPABLE = [case for case in INTACT if not _OPEN_ENDED.search(case["text"])]

# Texts with the operator or function that they name. In these a line break cuts it.
CUT_NAMES = [
    ("RuntimeError: No such operator aten::_scaled_\nmm", "aten::_scaled_mm"),
    ("RuntimeError: No such operator aten::add\nmm while loading", "aten::addmm"),
    ("RuntimeError: No such operator aten::log\n10", "aten::log10"),
    ("RuntimeError: No such operator aten::\nrms_norm", "aten::rms_norm"),
    ("RuntimeError: No such operator aten::add.\nTensor", "aten::add.Tensor"),
    ("RuntimeError: No such operator torchvision::n\nms\nexit 1", "torchvision::nms"),
    ("RuntimeError: No such operator mylib::fused\n_add in step 3", "mylib::fused_add"),
    (
        "Unknown builtin op: aten::_scaled_dot_pro\nduct_attention.\nHere are",
        "aten::_scaled_dot_product_attention",
    ),
    ("NotImplementedError: aten.cum\nsum.default", "aten::cumsum"),
    ("NotImplementedError: aten.cumsum.def\nault", "aten::cumsum"),
    (
        "UserWarning: cum\nsum is not implemented in __torch_dispatch__ for MaskedTensor.",
        "aten::cumsum",
    ),
    (
        "NotImplementedError: my\nlib::f: attempted to run this operator with Meta tensors",
        "mylib::f",
    ),
    ("RuntimeError: Batching rule not implemented for aten::equa\nl. We could not", "aten::equal"),
    ("RuntimeError: log\nsumexp(): not supported for NestedTensor on dim=1", "logsumexp"),
]
# In these the next line is something else.
WHOLE_NAMES = [
    ("RuntimeError: No such operator torchvision::nms\n" + line, "torchvision::nms")
    for line in ("done", "Killed", "1", "exit code 1", "During handling of it", "make: Error 1")
] + [
    ("RuntimeError: No such operator aten::add_\nshutting down", "aten::add_"),
    ("RuntimeError: No such operator aten::rms_norm\nbye", "aten::rms_norm"),
    ("Unknown builtin op: aten::rms_norm.\nHere are some suggestions", "aten::rms_norm"),
    ("step\nmylib::f: attempted to run this operator with Meta tensors", "mylib::f"),
]


def hard_wrap(text, width, prefix=""):
    lines = (
        line[at : at + width] for line in text.split("\n") for at in range(0, len(line), width)
    )
    return "\n".join(prefix + line for line in lines)


def curl(text):
    text = re.sub(r"(?<!\w)'", "‘", re.sub(r'(?<!\w)"', "“", text))
    return text.replace("'", "’").replace('"', "”")


DAMAGE = {
    "curly quotes": curl,
    "lost quotes": lambda text: re.sub("['\"]", "", text),
    "escaped quotes": lambda text: re.sub("(['\"])", r"\\\1", text),
    "backticks": lambda text: text.replace("'", "`"),
    "repr": lambda text: repr(text + '"'),
    "JSON twice": lambda text: json.dumps({"log": json.dumps(curl(text))}),
    "HTML": lambda text: f"<pre>{html.escape(text)}</pre>",
    "Markdown": lambda text: "```\n" + text.replace("_", "\\_") + "\n```",
    "lower case": str.lower,
    "upper case": str.upper,
    "colours": lambda text: re.sub(r"\w+", "\x1b[1;31m\\g<0>\x1b[0m", text),
    "colours without the escape": lambda text: re.sub("'", "[0m'", text),
    "Windows lines": lambda text: hard_wrap(text, 61).replace("\n", "\r\n"),
    "literal newlines": lambda text: hard_wrap(text, 53).replace("\n", "\\n"),
    "word wrap": lambda text: textwrap.fill(text, 30, break_long_words=False),
    "double spaces": lambda text: text.replace(" ", "\u00a0 "),
    "quoted reply": lambda text: hard_wrap(text, 47, "> > "),
    "pytest": lambda text: hard_wrap(text, 44, "E       "),
    "ranks": lambda text: hard_wrap(text, 50, "[rank3]: "),
    "timestamps": lambda text: hard_wrap(text, 57, "2024-03-01T10:11:12.1234567Z "),
    "logger": lambda text: hard_wrap(text, 41, "2024-03-01 10:11:12,345 - app.model - ERROR - "),
    "vLLM": lambda text: hard_wrap(text, 66, "(Worker pid=71) ERROR 04-06 14:45:45 [core.py:386] "),
    "compose": lambda text: hard_wrap(text, 59, "trainer-1  | "),
    "logcat": lambda text: hard_wrap(text, 49, "07-15 17:43:37.885  3366  3366 E AndroidRuntime: "),
}


def record_of(folder, releases, schemas=None):
    """`releases` maps a release to lines of `OP KEY[/DTYPE] STATUS [DETAIL]`.

    The detail is the operator that failed, the message, or a transform under which the call passes.
    """
    record = Record(folder)
    for release, lines in releases.items():
        cells = [_cell(release, *line.split(" ", 3)) for line in lines]
        known = {it.op: (schemas or {}).get(it.op, f"{it.op}() -> ()") for it in cells}
        environment = Environment(release, release, "3.11.7", "linux-x86_64")
        record.store(Results([environment], cells, patterns=["*"], schemas={release: known}))
    return record


def _cell(release, op, target, status, detail=None):
    key, _, dtype = target.partition("/")
    kernel = Kernel(status) if status in ("own", "composite") else None
    status = Status.REGISTERED if kernel else Status(status)
    passes_under = detail and status is Status.OK
    return Cell(
        release,
        op,
        key,
        key_named(key).device,
        dtype or key_named(key).default_dtype,
        None,
        status,
        Evidence.DISPATCHER if kernel else Evidence.EXECUTED,
        failed_op=(detail or op) if status is Status.NO_KERNEL else None,
        message=detail if status is Status.REFUSED else None,
        kernel=kernel,
        under=(TransformResult(Transform(detail), Outcome.PASSED),) if passes_under else (),
    )


def transformed_releases():
    """The calls of one release under ONNX export, and a later release in which none was tried."""
    passes = TransformResult(Transform.ONNX, Outcome.PASSED)
    fails = passes._replace(
        outcome=Outcome.FAILS,
        reason=TransformReason.RAISED,
        stage=TransformStage.TRANSLATION,
        failed_op="prims::lgamma",
    )
    calls = {"torch.fft.fft2": passes, "torch.roll": passes, "torch.lgamma": fails}
    tried = [cell(call, under=(result,)) for call, result in calls.items()]
    return [
        results("2.14.1", *tried, patterns=["*"]),
        results("2.15.0", *map(cell, calls), patterns=["*"]),
    ]


def small_record(folder):
    """A few operators, with the histories that they have in the real releases."""
    always = [
        "aten::add.out CPU ok",
        "aten::add.out CUDA own",
        "aten::add.out QuantizedCPU no-kernel",
    ]
    always += ["aten::addmm CPU ok", "aten::addmm CUDA/float16 own", "aten::empty_strided CPU ok"]
    inner = [
        "aten::add.Tensor QuantizedCPU no-kernel aten::add.out",
        "aten::add_.Tensor QuantizedCPU no-kernel aten::add.out",
        "aten::_foreach_add.List QuantizedCPU no-kernel aten::add.out",
        "aten::_softmax.out QuantizedCPU no-kernel",
        "aten::softmax.int QuantizedCPU no-kernel aten::_softmax.out",
        "quantized::softmax QuantizedCPU ok",
        "aten::quantize_per_channel CUDA own",
        "aten::empty.memory_format QuantizedCPU ok",
        "aten::exp QuantizedCPU no-kernel aten::exp.out",
        "aten::hardtanh QuantizedCPU ok",
    ]
    releases = {
        "1.8.1": [
            "aten::add.Tensor QuantizedCPU no-kernel",
            "aten::add_.Tensor QuantizedCPU no-kernel",
            "aten::addmm CPU/float16 ok",
            "aten::qr CPU ok",
            "aten::quantize_per_channel CUDA no-kernel",
            "aten::empty.memory_format QuantizedCPU no-kernel",
            "aten::exp QuantizedCPU no-kernel aten::empty.memory_format",
            "aten::hardtanh QuantizedCPU no-kernel aten::empty.memory_format",
        ],
        "1.12.1": [
            *inner,
            "aten::addmm CPU/float16 refused \"addmm_impl_cpu_\" not implemented for 'Half'",
            "aten::qr CPU ok",
            "aten::gelu_ QuantizedCPU no-kernel",
            "aten::roll SparseCPU no-kernel",
            "aten::roll CUDA no-kernel",
            "aten::flip CUDA no-kernel",
        ],
        "2.14.1": [
            *inner,
            "aten::addmm CPU/float16 ok",
            "aten::gelu_ QuantizedCPU ok",
            "aten::roll SparseCPU ok",
            "aten::roll CUDA own",
            "aten::flip CUDA composite",
            "aten::rms_norm CPU ok",
            "torch.nn.functional.grid_sample CPU ok double-backward",
        ],
    }
    softmax = "quantized::softmax(Tensor qx, int dim, float output_scale, int output_zero_point)"
    softmax += " -> Tensor"
    lines = {release: always + own for release, own in releases.items()}
    return record_of(folder, lines, {"quantized::softmax": softmax})
