# For an operator that an exporter or a converter lacks, the same result from operators that it has.
# causes.yaml describes the fields. Each is exported by both ONNX exporters and run in ONNX Runtime,
# and on `converters` it is run in ExecuTorch and converted for Core ML.

setup: |
  import importlib.util
  import math

  import onnxruntime
  import torch
  import torch.nn.functional as F
  from torch import nn

  x, other = torch.rand(2, 4, 4) + torch.eye(4)


  def model_of(function):
      return type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})().eval()


  def in_onnx(model, dynamo):
      torch.onnx.export(model, (x,), "model.onnx", dynamo=dynamo)
      session = onnxruntime.InferenceSession("model.onnx")
      return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: other.numpy()})[0])


  def in_executorch(model):
      from executorch.exir import to_edge
      from executorch.runtime import Runtime

      content = to_edge(torch.export.export(model, (x,))).to_executorch().buffer
      return Runtime.get().load_program(content).load_method("forward").execute([other])[0]


  def converts_for_core_ml(model):
      import coremltools

      program = torch.export.export(model, (x,)).run_decompositions({})
      return bool(coremltools.convert(program, convert_to="milinternal").functions)


  def stands_for(original, function):
      model = model_of(function)
      if importlib.util.find_spec("executorch"):
          assert converts_for_core_ml(model)
          results = [in_executorch(model)]
      else:
          results = [in_onnx(model, dynamo=True), in_onnx(model, dynamo=False)]
      return all(torch.allclose(y, original(other), atol=1e-4) for y in results)

remedies:
  - id: fft-as-product
    causes: [script-exporter-lacks-operator, not-core-aten, edge-lacks-kernel, coreml-lacks-operator]
    when: {name: ['fft_r?fft', fft_r2c]}
    text: >-
      For a real input of fixed length, the transform along the last dimension is two matrix products.
      It takes n² steps, so it suits short signals. For rfft, keep the first n // 2 + 1 columns.
    code: |
      def fft(x):
          n = torch.arange(int(x.shape[-1]), dtype=x.dtype)
          angles = -2 * math.pi * n[:, None] * n / len(n)
          return x @ angles.cos(), x @ angles.sin()  # the real and the imaginary part
    fails_on: [current]
    fixed_on: &everywhere [current, converters]
    given: 'original = lambda x: torch.view_as_real(torch.fft.fft(x))'
    failing: in_onnx(model_of(original), dynamo=False)
    then: 'assert stands_for(original, lambda x: torch.stack(fft(x), -1))'

  - id: inverse-by-iteration
    causes: &lacking
      [script-exporter-lacks-operator, onnx-lacks-operator, not-core-aten, edge-lacks-kernel,
       coreml-lacks-operator]
    when: {name: [inverse, 'linalg_(inv|solve)(_ex)?']}
    text: >-
      If the matrix is a constant, invert it in __init__. Otherwise Newton's iteration needs only
      matrix products. 30 steps do for a condition number up to about 1,000.
    code: |
      def inverse(a):  # and inverse(a) @ b for solve
          y = a.transpose(-1, -2) / (a * a).sum((-1, -2), keepdim=True)
          for _ in range(30):
              y = 2 * y - y @ a @ y
          return y
    fails_on: [current]
    fixed_on: *everywhere
    failing: in_onnx(model_of(torch.linalg.inv), dynamo=True)
    then: assert stands_for(torch.linalg.inv, inverse)

  - id: cumprod-by-logarithms
    causes: *lacking
    when: [{name: cumprod}, {op: 'prims::prod'}]
    text: If the call is cumprod, and the values are positive, add up their logarithms.
    code: |
      def cumprod(x, dim):
          return x.log().cumsum(dim).exp()
    fails_on: [current]
    fixed_on: *everywhere
    given: 'original = lambda x: x.cumprod(1)'
    failing: in_onnx(model_of(original), dynamo=True)
    then: 'assert stands_for(original, lambda x: cumprod(x, 1))'

  - id: cummax-by-mask
    causes: *lacking
    when: {name: [cummax, cummin]}
    text: For finite values, take the maximum under a triangular mask. It gives no indices, and needs n² memory.
    code: |
      def cummax(x):  # along the last dimension. For cummin: -cummax(-x)
          n = int(x.shape[-1])
          later = torch.arange(n)[:, None] < torch.arange(n)
          return (x.unsqueeze(-2) + torch.zeros(n, n).masked_fill(later, -math.inf)).amax(-1)
    fails_on: [current]
    fixed_on: *everywhere
    given: 'original = lambda x: x.cummax(-1).values'
    failing: in_onnx(model_of(original), dynamo=True)
    then: assert stands_for(original, cummax)

  - id: median-by-topk
    causes: *lacking
    when: {name: [median, kthvalue]}
    text: Take the last of the k smallest values. For the median of n values, k is (n + 1) // 2.
    code: |
      def kthvalue(x, k):  # along the last dimension
          return x.topk(k, largest=False).values[..., -1]
    fails_on: [current]
    fixed_on: *everywhere
    given: 'original = lambda x: x.median(-1).values'
    failing: in_onnx(model_of(original), dynamo=True)
    then: 'assert stands_for(original, lambda x: kthvalue(x, 2))'

  - id: searchsorted-by-counting
    causes: *lacking
    when: {name: [searchsorted, bucketize]}
    text: Count the boundaries below each value. It needs memory for every pair of the two.
    code: |
      def searchsorted(boundaries, x):  # for right=True: <=
          return (boundaries < x.unsqueeze(-1)).long().sum(-1)
    fails_on: [current]
    fixed_on: *everywhere
    given: |
      boundaries = torch.tensor([0.2, 0.5, 1.0])
      original = lambda x: torch.searchsorted(boundaries, x)
    failing: in_onnx(model_of(original), dynamo=True)
    then: 'assert stands_for(original, lambda x: searchsorted(boundaries, x))'

  - id: cdist-by-differences
    causes: *lacking
    when: {name: [cdist, cdist_forward]}
    text: Compute the Euclidean distances from the differences. It needs memory for every pair of rows.
    code: |
      def cdist(a, b):
          return (a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1).sqrt()
    fails_on: [current]
    fixed_on: *everywhere
    given: 'original = lambda x: torch.cdist(x, x + 1)'
    failing: in_onnx(model_of(original), dynamo=True)
    then: 'assert stands_for(original, lambda x: cdist(x, x + 1))'

  - id: hypot-by-squares
    causes: *lacking
    when: {name: hypot}
    text: Take the root of the squares. In float32 that overflows for values above 1e19.
    code: |
      def hypot(a, b):
          return (a * a + b * b).sqrt()
    fails_on: [current]
    fixed_on: *everywhere
    given: 'original = lambda x: torch.hypot(x, x + 1)'
    failing: in_onnx(model_of(original), dynamo=True)
    then: 'assert stands_for(original, lambda x: hypot(x, x + 1))'

  - id: lgamma-by-series
    causes: *lacking
    when: {name: [lgamma, special_gammaln]}
    text: For positive values, use Stirling's series after a shift by three. Its error is about 1e-5.
    code: |
      def lgamma(x):
          z = x + 3
          series = (z - 0.5) * z.log() - z + 0.9189385 + 1 / (12 * z) - 1 / (360 * z**3)
          return series - x.log() - (x + 1).log() - (x + 2).log()
    fails_on: [current]
    fixed_on: *everywhere
    failing: in_onnx(model_of(torch.lgamma), dynamo=True)
    then: assert stands_for(torch.lgamma, lgamma)

  - id: adaptive-pool-by-slices
    causes:
      [script-exporter-lacks-operator, script-exporter-rejects-call, onnx-lacks-operator,
       not-core-aten, edge-lacks-kernel, coreml-lacks-operator]
    when: {name: 'adaptive_(avg|max)_pool[123]d'}
    text: For an input of fixed size, pool each window itself. Call this once for each pooled dimension.
    code: |
      def adaptive_pool(x, dim, size, reduce):  # reduce is torch.mean or torch.amax
          n = int(x.shape[dim])
          bounds = [(i * n // size, math.ceil((i + 1) * n / size)) for i in range(size)]
          return torch.cat([reduce(x.narrow(dim, a, b - a), dim, True) for a, b in bounds], dim)
    fails_on: [current]
    fixed_on: *everywhere
    given: |
      def both(x):
          pooled = [adaptive_pool(adaptive_pool(x, 0, 3, it), 1, 3, it) for it in (torch.mean, torch.amax)]
          return torch.stack(pooled)

      original = lambda x: torch.cat([F.adaptive_avg_pool2d(x[None], 3), F.adaptive_max_pool2d(x[None], 3)])
    failing: in_onnx(model_of(original), dynamo=True)
    then: assert stands_for(original, both)
