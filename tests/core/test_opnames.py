import pytest

from probe_matrix.core.opnames import is_private


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("aten::_cdist_forward", True),
        ("_quantized::linear", True),
        ("torch._foreach_add", True),
        ("aten::add_.Tensor", False),
        ("aten::__and__.Tensor", False),
        ("torch.Tensor.__and__", False),
    ],
)
def test_a_private_operator_is_told_by_its_name_or_namespace(op, expected):
    assert is_private(op) is expected
