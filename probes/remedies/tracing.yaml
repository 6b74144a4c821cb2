# Meta tensors, and the fake tensors of torch.compile and torch.export. Neither kind has data.
# causes.yaml describes the fields.

setup: |
  import torch
  from torch import nn

  x = torch.tensor([-1.0, 2.0, 3.0])


  def exported(function):
      model = type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})()
      return torch.export.export(model, (x,)).module()

causes:
  - id: data-dependent
    when: {kind: data-dependent}
    summary: a result depends on data that a Meta or fake tensor lacks
    text: >-
      The shape or the value that $operator gives depends on the data, and the tensor has none. It
      is a Meta tensor, or one of the fake tensors with which torch.compile and torch.export trace.

remedies:
  - id: branch-in-the-graph
    causes: [data-dependent]
    when: [{feature: control-flow}, {name: [local_scalar_dense, item, equal, allclose, is_nonzero]}]
    text: Keep the value in a tensor, in place of item(), and choose with torch.where or torch.cond, in place of `if`.
    code: |
      y = torch.where(x.sum() > 0, x, -x)  # in place of: x if x.sum() > 0 else -x
    fails_on: [current]
    failing: 'exported(lambda x: x if x.sum() > 0 else -x)'
    fixed: |
      def fixed(x):
          y = torch.where(x.sum() > 0, x, -x)
          return y
    then: assert exported(fixed)(-x).equal(x)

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
    causes: [data-dependent]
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
