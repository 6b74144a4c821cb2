# What vmap and the other transforms of torch.func ask of a function. causes.yaml describes the
# fields. A missing batching rule is in inputs.yaml, and a missing derivative in derivatives.yaml.

setup: |
  import torch
  import torch.nn.functional as F
  from torch import nn

  x = torch.arange(6.0).reshape(2, 3) - 2

causes:
  - id: vmap-falls-back
    when: {feature: vmap, clues: slow-fallback}
    summary: vmap made the call in a loop
    headline: vmap has no batching rule for $operator, and called it in a loop
    text: This is a warning. The call ran once for each sample, which gives the same result more slowly.

  - id: jacobian-needs-vectorize
    when: {feature: needs-vectorize}
    summary: a forward-mode Jacobian needs vectorize=True
    headline: A Jacobian or Hessian in forward mode needs vectorize=True
    text: No derivative is missing. torch.autograd.functional has only a vectorized form of that strategy.
    upgrade: No. It is an argument of the call.
    upgrade_helps: false

  - id: vmap-reads-value
    when: {feature: vmap-value}
    summary: the function reads a tensor's value under vmap
    headline: The function needs the value of a tensor under vmap
    text: >-
      No batching rule is missing. An `if` or item() needs one value, and under vmap the tensor stands
      for the whole batch. The line may be in a library, or inside one of torch's functions.
    upgrade: Not if the line is yours. No release can branch for each sample.

  - id: vmap-dynamic-shape
    when: {feature: vmap-shape}
    summary: a result's shape depends on the data under vmap
    headline: vmap cannot batch a result whose shape depends on the data
    text: A boolean mask, nonzero or unique would give each sample another length, and vmap has to stack the results.
    upgrade: &design No. That is so by design.
    upgrade_helps: false

  - id: vmap-randomness
    when: {feature: vmap-random}
    summary: the function draws random numbers under vmap
    headline: The function draws random numbers under vmap
    text: No batching rule is missing. vmap has to be told whether the samples share their random numbers. Dropout in training mode draws them too.
    upgrade: No. It is an argument of vmap.
    upgrade_helps: false

  - id: vmap-writes-unbatched
    when: {feature: vmap-in-place}
    summary: a batched value is written into a tensor that is not batched
    headline: The function writes a batch into a single tensor under vmap
    text: No batching rule is missing. A tensor that was made inside the function, as by torch.zeros, has no batch dimension, and an in-place call cannot add one.
    upgrade: *design
    upgrade_helps: false

  - id: transform-changes-state
    when: {feature: [batch-norm, captured-mutation]}
    summary: the function changes state under a transform
    headline: The function changes a tensor outside itself under a transform of torch.func
    text: These transforms need a function without side effects. Most often it is batch normalisation in training mode, which updates its running statistics.
    upgrade: *design
    upgrade_helps: false

  - id: function-not-transformable
    when: {feature: [vmap-function, setup-context]}
    summary: a custom autograd.Function is not written for torch.func
    headline: A custom autograd.Function is not written for the transforms of torch.func
    text: The class, which may be a library's, needs a setup_context method for any transform, and a rule of its own for vmap.
    upgrade: Not of torch. The class has to change.
    upgrade_helps: false

  - id: autograd-inside-transform
    when: {feature: autograd-inside}
    summary: the function uses torch.autograd under a transform
    headline: The function uses torch.autograd inside a transform of torch.func
    text: No derivative is missing. requires_grad_(), backward() and torch.autograd.functional do not work inside these transforms.

  - id: hooks-inside-transform
    when: {feature: saved-hooks}
    summary: the function uses checkpointing under a transform
    headline: torch.func does not support saved tensor hooks
    text: No derivative is missing. Activation checkpointing and offloading use these hooks, and grad, vjp and jacrev refuse them.

  - id: transform-has-no-memory
    when: {feature: no-storage}
    also: {feature: layout, clues: no-storage, not clues: python}
    tell_apart: the call is inside vmap, grad, jacrev or the like
    summary: code outside PyTorch reads a tensor under a transform
    headline: Code outside PyTorch reads a tensor's memory under a transform of torch.func
    text: Under these transforms a tensor is a wrapper without memory of its own, so numpy(), tolist() and kernels that are no registered operators cannot read it.
    upgrade: *design
    upgrade_helps: false

remedies:
  - id: register-batching-rule
    causes: [vmap-falls-back]
    text: If it is fast enough, nothing needs to change. Otherwise replace the call, or register a rule.
    code: |
      @torch.library.register_vmap("$op")  # from torch 2.5
      def _(info, in_dims, x, *rest):
          return failing_call(x, *rest), in_dims[0]  # if it treats each element alone
    fails_on: [current]
    given: |
      import warnings

      warnings.filterwarnings("error", "There is a performance drop")
      failing_call = torch.library.custom_op("demo::twice", lambda x: 2 * x, mutates_args=(), schema="(Tensor x) -> Tensor")
    failing: torch.vmap(failing_call)(x)
    then: assert torch.vmap(failing_call)(x).equal(2 * x)

  - id: vectorize-jacobian
    causes: [jacobian-needs-vectorize]
    text: Pass it. hessian takes it too.
    code: |
      y = torch.autograd.functional.jacobian(function, x, strategy="forward-mode", vectorize=True)
    fails_on: [current]
    given: function, x = torch.sin, x[0]
    failing: torch.autograd.functional.jacobian(function, x, strategy="forward-mode")
    then: assert torch.allclose(y, x.cos().diag())

  - id: choose-for-each-sample
    causes: [vmap-reads-value]
    text: Keep the value in a tensor, and choose with torch.where. Both sides are then computed.
    code: |
      y = torch.where(x.sum() > 0, x, -x)  # in place of: x if x.sum() > 0 else -x
    fails_on: [current, 2.1.2]
    failing: 'torch.vmap(lambda x: x if x.sum() > 0 else -x)(x)'
    fixed: |
      def fixed(x):
          y = torch.where(x.sum() > 0, x, -x)
          return y
    then: assert torch.vmap(fixed)(x).equal(x.abs())

  - id: mask-under-vmap
    causes: [vmap-dynamic-shape]
    text: Mask the values in place of selecting them.
    code: |
      y = torch.where(mask, x, 0)  # in place of x[mask]
    fails_on: [current, 2.1.2]
    failing: 'torch.vmap(lambda x: x[x > 0].sum())(x)'
    fixed: |
      def fixed(x, mask):
          y = torch.where(mask, x, 0)
          return y.sum()
    then: assert torch.vmap(fixed)(x, x > 0).tolist() == [0, 6]

  - id: choose-randomness
    causes: [vmap-randomness]
    text: Say which you want, or put the model in eval mode. jacfwd takes the same argument.
    code: |
      y = torch.vmap(function, randomness="different")(x)  # or "same"
    fails_on: [current, 2.1.2]
    given: function = torch.rand_like
    failing: torch.vmap(function)(x)
    then: assert y.shape == x.shape and not y[0].equal(y[1])

  - id: make-tensor-from-batched
    causes: [vmap-writes-unbatched]
    text: Make the tensor from a batched one, or use the call that returns a new tensor.
    code: |
      y = x.new_zeros(3)  # in place of torch.zeros(3)
    fails_on: [current, 2.1.2]
    given: index = torch.tensor([2, 1, 0])
    failing: 'torch.vmap(lambda x: torch.zeros(3).index_put_((index,), x))(x)'
    fixed: |
      def fixed(x):
          y = x.new_zeros(3)
          return y.index_put_((index,), x)
    then: assert torch.vmap(fixed)(x).equal(x.flip(1))

  - id: no-running-statistics
    causes: [transform-changes-state]
    text: >-
      Call model.eval(), or have batch normalisation keep no running statistics, as here. Pass any other
      tensor that the function changes as an argument.
    code: |
      torch.func.replace_all_batch_norm_modules_(model)
    fails_on: [current, 2.1.2]
    given: model, x = nn.BatchNorm1d(3), torch.rand(2, 4, 3)
    failing: torch.vmap(model)(x)
    then: |
      assert torch.allclose(torch.vmap(model)(x)[1], nn.BatchNorm1d(3)(x[1]), atol=1e-5)
      assert torch.func.grad(lambda x: model(x).sum())(x[0]).shape == (4, 3)

  - id: function-for-transforms
    causes: [function-not-transformable]
    text: Save what backward needs in setup_context, and not in forward. If both use only torch's operators, have the vmap rule generated.
    code: |
      class Square(torch.autograd.Function):  # your class
          generate_vmap_rule = True
          forward = staticmethod(lambda x: x * x)  # without ctx
          setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
          backward = staticmethod(lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad)
    fails_on: [current, 2.1.2]
    failing: |
      class Square(torch.autograd.Function):
          forward = staticmethod(lambda ctx, x: x * x)

      torch.vmap(Square.apply)(x)
    then: 'assert torch.vmap(torch.func.grad(lambda x: Square.apply(x).sum()))(x).equal(2 * x)'

  - id: differentiate-with-func
    causes: [autograd-inside-transform]
    text: Remove that call. Where the function needs a gradient itself, take it with torch.func too.
    code: |
      gradient = torch.func.grad(loss_of)(x)  # in place of x.requires_grad_() and backward()
    fails_on: [current, 2.1.2]
    given: 'loss_of = lambda x: x.square().sum()'
    failing: 'torch.vmap(lambda x: torch.autograd.grad(loss_of(x.requires_grad_()), x))(x)'
    fixed: |
      def fixed(x):
          gradient = torch.func.grad(loss_of)(x)
          return gradient
    then: assert torch.vmap(fixed)(x).equal(2 * x)

  - id: differentiate-with-autograd
    causes: [hooks-inside-transform]
    text: Turn checkpointing off for this pass, or take the gradient with torch.autograd.
    code: |
      [gradient] = torch.autograd.grad(loss_of(x.requires_grad_()), x)
    fails_on: [current, 2.1.2]
    given: |
      from torch.utils.checkpoint import checkpoint

      loss_of = lambda x: checkpoint(torch.sin, x, use_reentrant=False).sum()
    failing: torch.func.grad(loss_of)(x)
    then: assert torch.allclose(gradient, x.cos())
