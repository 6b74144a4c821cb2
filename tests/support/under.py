"""Results of transforms built in a few words, as in results.py. None is a measurement."""

from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import (
    Transform,
    TransformReason,
    TransformResult,
    TransformStage,
)

ONNX = {"onnx": "1.17.0", "onnxscript": "0.2.0", "onnxruntime": "1.20.1"}


def tried(name, outcome="passed", reason=None, stage=None, **fields):
    reason, stage = reason and TransformReason(reason), stage and TransformStage(stage)
    return TransformResult(Transform(name), Outcome(outcome), reason=reason, stage=stage, **fields)


def failing(name="onnx", stage="translation", failed_op="aten::histc", message="no function"):
    return tried(name, "fails", "raised", stage, failed_op=failed_op, message=message)


def slow():
    return tried("vmap", "passed", "slow-fallback", failed_op="aten::histc")


def without_tool(name="onnx"):
    return tried(name, "skipped", "missing-tool", message="onnxruntime is not installed")
