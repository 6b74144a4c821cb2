"""Runs a JSON list of snippets in any torch, each in a forked child. Prints their tracebacks.

Its arguments are further folders with packages.
"""

import gc
import importlib
import json
import os
import sys
import tempfile
import traceback
import types
import warnings
from contextlib import redirect_stdout, suppress

import torch


def run(snippet):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    module = sys.modules["snippet"] = types.ModuleType("snippet")  # Dynamo imports it by name.
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(snippet, "snippet.py", "exec"), vars(module))
    except Exception:
        return traceback.format_exc()
    return None


sys.path += sys.argv[1:]
snippets = json.load(sys.stdin)
# These take seconds to import, which each child would spend again.
SLOW_IMPORTS = {
    "torchao": "torchao",
    "torch.distributed.tensor": "DTensor",
    "torch._dynamo": "torch.export.export",
    "onnxruntime": "onnxruntime",
    "torch._inductor.compile_fx": "with_inductor",
    "executorch.exir": "in_executorch",
    "coremltools": "coremltools",
}
for name, sign in SLOW_IMPORTS.items():
    if any(sign in snippet for snippet in snippets):
        with redirect_stdout(sys.stderr), suppress(ImportError):
            importlib.import_module(name)
if any("onnxruntime" in snippet for snippet in snippets):
    # The first export of a process takes seconds longer than the next.
    torch.set_num_threads(1)
    torch.onnx.export(torch.nn.ReLU().eval(), (torch.ones(2),), verbose=False)
gc.freeze()
for snippet in snippets:
    child = os.fork()
    if child == 0:
        answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # The exporters' C++ prints too.
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            print(json.dumps(run(snippet)), file=answers, flush=True)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        print(json.dumps("the process died"), flush=True)
