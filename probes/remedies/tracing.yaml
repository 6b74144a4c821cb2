# Meta tensors, and the fake tensors of torch.compile and torch.export. Neither kind has data.
# causes.yaml describes the fields.

setup: |
  import torch
  from torch import nn

  x = torch.tensor([-1.0, 2.0, 3.0])


  def model_of(function):
      return type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})().eval()


  def exported(function):
      return torch.export.export(model_of(function), (x,)).module()


  def in_onnx(function):
      program = torch.onnx.export(model_of(function), (x,), verbose=False)
      return lambda x: program(x)[0]

causes:
  - id: python-branches-on-data
    when: {kind: data-dependent, feature: control-flow}
    summary: Python code needs the value of a tensor while it is traced
    headline: The model's Python needs the value of a tensor while it is traced
    text: >-
      No operator is missing. An `if`, a loop, an index or a size depends on the values in a tensor,
      and torch.compile and torch.export trace with fake tensors, which have none.
    upgrade: Not for a branch or a loop, which every release asks you to rewrite.

  - id: data-dependent
    when: {kind: data-dependent}
    summary: a result depends on data that a Meta or fake tensor lacks
    text: >-
      The shape or the value that $operator gives depends on the data, and the tensor has none. It
      is a Meta tensor, or one of the fake tensors with which torch.compile and torch.export trace.

remedies:
  - id: branch-in-the-graph
    causes: [data-dependent, python-branches-on-data]
    when: [{feature: control-flow}, {name: [local_scalar_dense, item, equal, allclose, is_nonzero]}]
    text: Keep the value in a tensor, in place of item(), and choose with torch.where in place of `if`.
    code: |
      y = torch.where(x.sum() > 0, x, -x)  # in place of: x if x.sum() > 0 else -x
    fails_on: [current]
    failing: 'exported(lambda x: x if x.sum() > 0 else -x)'
    fixed: |
      def fixed(x):
          y = torch.where(x.sum() > 0, x, -x)
          return y
    then: assert exported(fixed)(-x).equal(x)

  - id: branch-with-cond
    causes: [python-branches-on-data]
    when: {not release: '1\..*|2\.[0-3](\..*)?'}
    text: >-
      If only one branch may run, use torch.cond. Both have to return new tensors, of the same shape
      and dtype.
    code: |
      y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
    fails_on: [current]
    failing: 'exported(lambda x: x.sin() if x.sum() > 0 else x.cos())'
    fixed: |
      def fixed(x):
          y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
          return y
    then: |
      for traced in (exported(fixed), torch.compile(fixed, backend="aot_eager", fullgraph=True), in_onnx(fixed)):
          assert torch.allclose(traced(x), x.sin()) and torch.allclose(traced(-x), x.cos())

  - id: promise-the-condition
    causes: [python-branches-on-data]
    when: {wording: [data-dependent-guard, data-dependent-symbol], not release: '1\..*|2\.[0-2](\..*)?'}
    text: If the condition in the error holds for every input, say so before the line. It is then checked at run time.
    code: |
      n = count.item()
      torch._check(n > 0)  # your condition
    fails_on: [current]
    given: 'branch = lambda x, n: x * n if n > 0 else x'
    failing: 'exported(lambda x: branch(x, (x > 0).sum().item()))'
    fixed: |
      def fixed(x):
          count = (x > 0).sum()
          n = count.item()
          torch._check(n > 0)
          return branch(x, n)
    then: assert exported(fixed)(x.abs()).equal(3 * x.abs())

  - id: stay-in-torch
    causes: [python-reads-data]
    when: {wording: subclass-values}
    text: Do that step with torch's own functions, which an exporter and its runtime can follow.
    code: |
      y = torch.clamp(x, min=0)  # in place of torch.from_numpy(numpy.maximum(x.numpy(), 0))
    fails_on: [current]
    given: import numpy
    failing: 'exported(lambda x: torch.from_numpy(numpy.maximum(x.numpy(), 0)))'
    fixed: |
      def fixed(x):
          y = torch.clamp(x, min=0)
          return y
    then: assert exported(fixed)(-x).equal((-x).relu()) and in_onnx(fixed)(-x).equal((-x).relu())

  - id: wrap-as-operator
    causes: [python-reads-data, graph-break]
    when: {not under: onnx, not wording: [dynamo-unsupported, dynamo-graph-break]}
    text: If the code computes a tensor, make it an operator, which is recorded in the graph and not traced into.
    code: |
      @torch.library.custom_op("mylib::step", mutates_args=())
      def step(x: torch.Tensor) -> torch.Tensor:
          return failing_call(x)

      step.register_fake(torch.empty_like)  # if the result is shaped like x
    fails_on: [current]
    given: 'failing_call = lambda x: 2 * x if x.data_ptr() else x'
    failing: exported(failing_call)
    then: |
      assert exported(step)(-x).equal(-2 * x)
      assert torch.compile(lambda x: step(x), backend="aot_eager", fullgraph=True)(x).equal(2 * x)

  - id: give-output-size
    causes: [data-dependent]
    when: {name: repeat_interleave}
    text: Say how long the result is.
    code: |
      y = x.repeat_interleave(repeats, output_size=total)  # total is the sum of repeats
    fails_on: [current]
    given: x, repeats, total = x.to("meta"), torch.tensor([1, 2, 3], device="meta"), 6
    failing: x.repeat_interleave(repeats)
    then: assert y.shape == (6,)

  - id: keep-the-shape
    causes: [data-dependent]
    when: {name: [nonzero, masked_select, index, where]}
    text: Mask the values in place of selecting them, so that the shape does not depend on the data.
    code: |
      y = torch.where(mask, x, 0)  # in place of x[mask]
    fails_on: [current]
    given: x, mask = x.to("meta"), x.to("meta") > 0
    failing: x[mask]
    then: assert y.shape == x.shape

  - id: run-outside-the-graph
    causes: [data-dependent, python-branches-on-data]
    when: {not under: [export, onnx, executorch, coreml]}
    text: >-
      Make the call on real tensors. Under torch.compile, drop fullgraph=True, so that this part
      runs outside the graph.
    code: |
      compiled = torch.compile(model, fullgraph=False)
    fails_on: [current]
    given: |
      import functools

      torch.compile = functools.partial(torch.compile, backend="eager")  # It needs no C++ compiler.
      model = lambda x: x if x.equal(x) else -x
    failing: torch.compile(model, fullgraph=True)(x)
    then: assert compiled(x).equal(x)

  - id: compute-before-export
    causes: [data-dependent, python-reads-data]
    when: {under: [export, onnx, executorch, coreml]}
    text: An exported graph cannot be left. Make the call outside the model, and pass its result in.
    code: |
      program = torch.export.export(model, (x, failing_call(x)))  # forward takes one more tensor
    fails_on: [current]
    given: |
      failing_call = lambda x: torch.tensor(x.equal(x.abs()))
      model = type("Model", (nn.Module,), {"forward": lambda self, x, flag: x * flag})()
    failing: 'exported(lambda x: x * failing_call(x))'
    then: assert program.module()(x.abs(), failing_call(x.abs())).equal(x.abs())

  - id: register-fake
    causes: [no-meta-kernel]
    when: {origin: extension, wording: [no-fake-registered, no-fake-kernel, fake-unsupported]}
    text: Register a fake implementation, which only builds a result of the right shape and dtype.
    code: |
      @torch.library.register_fake("$op")
      def _(x, *rest):
          return torch.empty_like(x)  # if the result is shaped like x
    fails_on: [current]
    given: |
      @torch.library.custom_op("demo::twice", mutates_args=())
      def twice(x: torch.Tensor) -> torch.Tensor:
          return 2 * x
    failing: twice(x.to("meta"))
    then: assert twice(x.to("meta")).shape == (3,)
