# Silent faults of PyTorch on the CPU that were reported upstream and are gone in torch 2.14.1.
# Collected by a model, which ran each script on the release named and on 2.14.1.

- source: pytorch/pytorch#109586
  what: Max pooling of an integer tensor in channels-last layout gives 0 for a window whose values are all negative.
  torch: 2.1.2
  ops: [torch.nn.functional.max_pool2d, aten::max_pool2d, aten::max_pool2d_with_indices]
  key: CPU
  dtype: int32
  script: |
    import torch
    import torch.nn.functional as F
    x = -torch.arange(1, 33, dtype=torch.int32).reshape(1, 2, 4, 4)
    got = F.max_pool2d(x.contiguous(memory_format=torch.channels_last), 2)
    assert torch.equal(got, x[:, :, ::2, ::2]), got

- source: pytorch/pytorch#82060
  what: A 2-d convolution with one input channel gives wrong values when the weight is channels-last and the input is contiguous.
  torch: 1.12.1
  ops: [torch.nn.functional.conv2d, aten::conv2d, aten::convolution, aten::_convolution, aten::thnn_conv2d, aten::_slow_conv2d_forward]
  key: CPU
  dtype: float32
  script: |
    import torch
    import torch.nn.functional as F
    torch.manual_seed(0)
    x = torch.randn(1, 1, 100, 100)
    w = torch.randn(64, 1, 3, 3)
    got = F.conv2d(x, w.to(memory_format=torch.channels_last), padding=1)
    want = F.conv2d(x.double(), w.double(), padding=1)
    assert (got - want).abs().max() < 1e-3

- source: pytorch/pytorch#55657
  what: The mean cross entropy over about ten million pixels is off by several percent, as the running total loses its small terms.
  torch: 1.8.1
  ops: [torch.nn.functional.cross_entropy, aten::nll_loss2d, aten::nll_loss2d_forward]
  key: CPU
  dtype: float32
  script: |
    import math
    import torch
    import torch.nn.functional as F
    logits = torch.zeros(16, 2, 768, 768)
    labels = torch.zeros(16, 768, 768, dtype=torch.int64)
    got = F.cross_entropy(logits, labels).item()
    assert abs(got - math.log(2)) < 1e-3, got

- source: pytorch/pytorch#95125
  what: Without oneDNN, a bfloat16 matrix product accumulates in bfloat16, so a sum of 1024 ones stops at 256.
  torch: 1.13.1
  ops: [torch.matmul, aten::matmul, aten::mm]
  key: CPU
  dtype: bfloat16
  script: |
    import torch
    a = torch.ones(4, 1024, dtype=torch.bfloat16)
    b = torch.ones(1024, 4, dtype=torch.bfloat16)
    with torch.backends.mkldnn.flags(enabled=False):
        got = torch.matmul(a, b)
    assert got.float().eq(1024).all(), got

- source: pytorch/pytorch#132634
  what: The 2-norm of a complex32 vector ignores the imaginary parts.
  torch: 2.1.2
  ops: [torch.linalg.norm, aten::linalg_norm, aten::linalg_vector_norm]
  key: CPU
  dtype: complex32
  script: |
    import torch
    x = torch.tensor([3 + 4j, 12j]).to(torch.complex32)
    got = torch.linalg.norm(x).item()
    assert abs(got - 13) < 0.1, got

- source: pytorch/pytorch#114098
  what: With a large scale and zero point, the vectorised sigmoid of a quantized zero is one step away from 0.5.
  torch: 2.1.2
  ops: [torch.sigmoid, aten::sigmoid]
  key: QuantizedCPU
  dtype: quint8
  script: |
    import torch
    for scale in (777.77, 1028.02, 3001.3):
        x = torch.quantize_per_tensor(torch.zeros(128), scale, 255, torch.quint8)
        got = torch.sigmoid(x).dequantize()
        assert got.eq(0.5).all(), (scale, got)

- source: pytorch/pytorch#129093
  what: Gathering along dimension 0 picks wrong elements when the index is expanded in its last dimension and has stride 1 in the others.
  torch: 2.1.2
  ops: [torch.gather, aten::gather]
  key: CPU
  dtype: float64
  script: |
    import torch
    x = torch.arange(5 * 64 * 4.0, dtype=torch.float64).reshape(5, 64, 4)
    index = (torch.arange(64) % 5).as_strided((1, 64, 4), (1, 1, 0))
    got = torch.gather(x, 0, index)
    assert torch.equal(got, torch.gather(x, 0, index.contiguous()))

- source: pytorch/pytorch#49015
  what: Close to a pole far down the negative axis, digamma in double precision is right to only six digits.
  torch: 1.8.1
  ops: [torch.digamma, aten::digamma]
  key: CPU
  dtype: float64
  script: |
    import math
    import torch
    x = -1931.99999994
    got = torch.digamma(torch.tensor([x], dtype=torch.float64)).item()
    # Reflection formula, with the tangent's argument reduced exactly.
    want = math.log(1 - x) - 0.5 / (1 - x) - math.pi / math.tan(math.pi * (x - round(x)))
    assert abs(got - want) < 0.5, (got, want)

- source: pytorch/pytorch#54293
  what: Group normalisation is off by about 0.01 when a group holds tens of millions of elements.
  torch: 1.8.1
  ops: [torch.nn.functional.group_norm, aten::group_norm, aten::native_group_norm]
  key: CPU
  dtype: float32
  script: |
    import torch
    import torch.nn.functional as F
    torch.manual_seed(0)
    x = torch.rand(1, 8, 256, 256, 72)
    want = (x[0, 0, 0] - 0.5) * 12**0.5  # uniform: mean 1/2, variance 1/12
    error = (F.group_norm(x, 1)[0, 0, 0] - want).abs().max()
    assert error < 2e-3, error

- source: pytorch/pytorch#51102
  what: Layer normalisation scales a row wrongly when its mean is thousands of times its spread.
  torch: 1.8.1
  ops: [torch.nn.functional.layer_norm, aten::layer_norm, aten::native_layer_norm]
  key: CPU
  dtype: float32
  script: |
    import torch
    import torch.nn.functional as F
    x = torch.tensor([[0.3, -1.1, 0.9, -0.2]]) + 3000
    want = F.layer_norm(x.double(), (4,))
    got = F.layer_norm(x, (4,))
    assert (got - want).abs().max() < 0.01, (got, want)

- source: pytorch/pytorch#90538
  what: The product of two COO matrices is marked as coalesced although its indices are unsorted, so a later elementwise product loses entries.
  torch: 1.13.1
  ops: [torch.sparse.mm, aten::_sparse_mm, aten::_sparse_sparse_matmul]
  key: SparseCPU
  dtype: float32
  script: |
    import torch
    a = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    got = torch.sparse.mm(a.to_sparse(), a.to_sparse())
    # An elementwise product relies on the order that the flag promises.
    product = (got * torch.ones(2, 2).to_sparse()).to_dense()
    assert torch.equal(product, a @ a), (got, product)

- source: pytorch/pytorch#97135
  what: When a fractional scale factor leaves the height unchanged, nearest upsampling of a three-channel image sends gradient to rows that its forward pass did not read.
  torch: 1.13.1
  ops: [torch.nn.functional.interpolate, aten::upsample_nearest2d.vec, aten::upsample_nearest2d, aten::upsample_nearest2d_backward]
  key: CPU
  dtype: float32
  script: |
    import torch
    import torch.nn.functional as F
    x = torch.arange(24.0).reshape(1, 3, 2, 4).requires_grad_()
    y = F.interpolate(x, scale_factor=1.3, mode="nearest")
    y.sum().backward()
    # Each input value is its own position, so the output says what was read.
    reads = torch.bincount(y.detach().long().flatten(), minlength=24)
    assert torch.equal(x.grad.flatten(), reads.float()), (x.grad, reads)

- source: pytorch/pytorch#190063
  what: With scale_grad_by_freq and indices that occur unequally often, a row's gradient is divided by the count of another index.
  torch: 2.11.0
  ops: [torch.nn.functional.embedding_bag, aten::embedding_bag.padding_idx, aten::_embedding_bag, aten::_embedding_bag_backward, aten::_embedding_bag_dense_backward]
  key: CPU
  dtype: float32
  script: |
    import torch
    import torch.nn.functional as F
    table = torch.zeros(5, 2, requires_grad=True)
    bag = torch.tensor([[0, 0, 0, 4]])
    F.embedding_bag(bag, table, mode="sum", scale_grad_by_freq=True).sum().backward()
    assert torch.allclose(table.grad[[0, 4]], torch.ones(2, 2)), table.grad

- source: pytorch/pytorch#129536
  what: Floor division gives NaN instead of infinity when the quotient overflows and the tensor is long enough to be vectorised.
  torch: 2.1.2
  ops: [torch.div, aten::div.Tensor_mode]
  key: CPU
  dtype: float32
  script: |
    import torch
    a = torch.full((64,), 1e30)
    b = torch.full((64,), 1e-20)
    got = torch.div(a, b, rounding_mode="floor")
    assert torch.isinf(got).all(), got

- source: pytorch/pytorch#134487
  what: The complex arccosine of a huge negative real number has the wrong real part and an infinite imaginary part.
  torch: 2.1.2
  ops: [torch.acos, aten::acos]
  key: CPU
  dtype: complex128
  script: |
    import cmath
    import torch
    z = complex(-3e17, 0)
    got = torch.acos(torch.full((8,), z, dtype=torch.complex128))[0].item()
    assert abs(got - cmath.acos(z)) < 1e-6, got

- source: pytorch/pytorch#48010
  what: When the exponential of a complex number on the real axis overflows, its imaginary part is NaN instead of 0.
  torch: 2.1.2
  ops: [torch.exp, aten::exp]
  key: CPU
  dtype: complex64
  script: |
    import torch
    got = torch.exp(torch.full((16,), 200 + 0j, dtype=torch.complex64))
    assert got.imag.eq(0).all(), got

- source: pytorch/pytorch#52947
  what: The cumulative log-sum-exp of a sequence that starts with minus infinity holds NaN and wrong finite values.
  torch: 1.8.1
  ops: [torch.logcumsumexp, aten::logcumsumexp, aten::_logcumsumexp]
  key: CPU
  dtype: float32
  script: |
    import torch
    x = torch.tensor([float("-inf"), float("-inf"), 2.0])
    got = torch.logcumsumexp(x, 0)
    assert torch.equal(got, x), got

- source: pytorch/pytorch#96086
  what: For small matrices and beta=0, NaN left in the out tensor survives into the batched product.
  torch: 1.13.1
  ops: [torch.baddbmm, aten::baddbmm.out]
  key: CPU
  dtype: float32
  script: |
    import torch
    a, b = torch.ones(2, 3, 4), torch.ones(2, 4, 3)
    out = torch.full((2, 3, 3), float("nan"))
    torch.baddbmm(torch.zeros(2, 3, 3), a, b, beta=0, out=out)
    assert out.eq(4).all(), out

- source: pytorch/pytorch#68946
  what: With 151 bins of width 1, some integers that lie exactly on a bin's edge are counted in the bin below.
  torch: 1.13.1
  ops: [torch.histc, aten::histc]
  key: CPU
  dtype: float32
  script: |
    import torch
    got = torch.histc(torch.arange(151.0), bins=151, min=0, max=151)
    assert got.eq(1).all(), got

- source: pytorch/pytorch#61568
  what: The gradient of softplus is 1 for an input just below the threshold, where the forward pass is not yet linear.
  torch: 1.8.1
  ops: [torch.nn.functional.softplus, aten::softplus, aten::softplus_backward]
  key: CPU
  dtype: float32
  script: |
    import torch
    import torch.nn.functional as F
    x = torch.tensor([0.3], requires_grad=True)  # beta * x is just under the threshold
    F.softplus(x, beta=3, threshold=1).sum().backward()
    assert torch.allclose(x.grad, torch.sigmoid(3 * x.detach())), x.grad
