# Derivatives that PyTorch does not have. causes.yaml describes the fields.

setup: |
  import torch
  import torch.nn.functional as F

  x = torch.tensor([1.5, 2.5, 7.0], requires_grad=True)


  def second_derivative(function, x):
      [first] = torch.autograd.grad(function(x).sum(), x, create_graph=True)
      return torch.autograd.grad(first.sum(), x)[0]

causes:
  - id: out-with-gradients
    when: {feature: out-argument}
    summary: a call with out= cannot be differentiated
    text: No call with out= has a derivative, and an input of $operator requires a gradient.
    upgrade: No. That is so in every release.
    upgrade_helps: false

  - id: no-forward-derivative
    when: {feature: forward-mode}
    summary: no forward-mode derivative
    headline: There is no forward-mode derivative for $operator
    text: >-
      Forward-mode differentiation, which torch.func.jvp, jacfwd and hessian use, is not implemented
      for $operator. It has its own formulas, so backward() may work all the same.

  - id: no-second-derivative
    when: [{feature: double-backward}, {kind: no-derivative, name: '.*backward.*'}]
    summary: no second derivative
    headline: A second derivative stopped at $operator
    text: >-
      A gradient was differentiated again, as in a gradient penalty, a Hessian or anything else with
      create_graph=True, and $operator has no second derivative.

  - id: no-derivative
    when: {kind: no-derivative}
    summary: no derivative
    text: >-
      The backward pass reached $operator, which has no derivative for these inputs. The forward
      call works, so the error comes later, from backward().

remedies:
  - id: drop-out-argument
    causes: [out-with-gradients]
    text: Use the returned tensor. If you need no gradient, keep out= and call it under torch.no_grad().
    code: |
      y = failing_call(a, b)  # in place of failing_call(a, b, out=y)
    fails_on: [current, 1.8.1]
    given: failing_call, a, b, y = torch.add, x, x, torch.empty(3)
    failing: torch.add(a, b, out=y)
    then: assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2, 2]

  - id: math-attention
    causes: [no-second-derivative, no-forward-derivative]
    when: {name: '.*attention.*'}
    text: Use the plain implementation of attention, which has every derivative. It needs more memory.
    code: |
      with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
          y = failing_call(x)  # the forward pass
    fails_on: [current]
    given: |
      x = torch.rand(1, 1, 4, 8, requires_grad=True)
      failing_call = lambda x: F.scaled_dot_product_attention(x, x, x)
    failing: second_derivative(failing_call, x)
    then: |
      assert second_derivative(lambda _: y, x).abs().sum() > 0

  - id: rnn-without-cudnn
    causes: [no-second-derivative, no-forward-derivative]
    when: {name: 'cudnn.*'}
    text: Turn cuDNN off for the forward pass. PyTorch's own kernels have the derivative.
    code: |
      with torch.backends.cudnn.flags(enabled=False):
          y = failing_call(x)
    untested: needs a GPU

  - id: reverse-mode
    causes: [no-forward-derivative]
    when: {not name: ['.*attention.*', '.*backward.*']}
    text: Get the same product from backward passes, which costs about twice as much.
    code: |
      y, tangent = torch.autograd.functional.jvp(failing_call, x, v)  # and jacrev for jacfwd
    fails_on: [current]
    given: |
      class Square(torch.autograd.Function):
          forward = staticmethod(lambda x: x * x)
          setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
          backward = staticmethod(lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad)

      failing_call, v = Square.apply, torch.ones(3)
    failing: torch.func.jvp(failing_call, (x,), (v,))
    then: assert tangent.equal(2 * x)

  - id: compose-from-simple-operators
    causes: [no-second-derivative, no-forward-derivative]
    when: {name: 'hardsigmoid.*'}
    text: Write the function with simpler operators, which have derivatives of every order.
    code: |
      y = (x / 6 + 0.5).clamp(0, 1)  # in place of F.hardsigmoid(x)
    fails_on: [current]
    failing: second_derivative(F.hardsigmoid, x)
    then: |
      assert torch.allclose(y, F.hardsigmoid(x))
      assert torch.allclose(second_derivative(lambda _: y * y, x), torch.tensor([1, 1, 0]) / 18)

  - id: difference-of-gradients
    causes: [no-second-derivative, no-forward-derivative]
    when: [{not feature: forward-mode}, {name: '.*backward.*'}]
    text: >-
      Write the call with simpler operators, or estimate the product of the Hessian and a vector v
      from two first derivatives. The estimate is far more accurate in float64.
    code: |
      def gradient(x):
          x = x.detach().requires_grad_()
          return torch.autograd.grad(loss_of(x), x)[0]

      product = (gradient(x + 1e-3 * v) - gradient(x - 1e-3 * v)) / 2e-3
    fails_on: [current]
    given: >-
      x, v, loss_of = x.double(), torch.ones(3), lambda x: F.hardsigmoid(x).square().sum()
    failing: second_derivative(loss_of, x)
    then: assert torch.allclose(product.float(), torch.tensor([1, 1, 0]) / 18, atol=1e-4)

  - id: rounding-division
    causes: [no-derivative]
    when: {name: floor_divide}
    text: Divide with a rounding mode. Its derivative is zero, as that of any step function is.
    code: |
      y = torch.div(a, b, rounding_mode="floor")
    fails_on: [current]
    given: a, b = x, torch.tensor(2.0)
    failing: torch.floor_divide(a, b).sum().backward()
    then: assert y.equal(a // b) and not torch.autograd.grad(y.sum(), x)[0].any()

  - id: register-autograd
    causes: [no-derivative]
    when: {origin: extension}
    text: Register the operator's backward formula.
    code: |
      def backward(ctx, grad):
          return 2 * grad  # your formula, with one gradient for each input

      torch.library.register_autograd("$op", backward)
    fails_on: [current]
    given: |
      @torch.library.custom_op("demo::twice", mutates_args=())
      def twice(x: torch.Tensor) -> torch.Tensor:
          return 2 * x
    failing: twice(x).sum().backward()
    then: assert torch.autograd.grad(twice(x).sum(), x)[0].tolist() == [2, 2, 2]

  - id: detach-input
    causes: [no-derivative]
    text: If no gradient needs to pass through this call, detach its input.
    code: |
      y = failing_call(x.detach())
    fails_on: [current, 1.8.1]
    given: failing_call = torch.unique
    failing: (failing_call(x) * x).sum().backward()
    then: assert torch.autograd.grad((y * x).sum(), x)[0].equal(y)

  - id: own-derivative
    causes: [no-derivative]
    when: {not origin: extension}
    text: Or give the call a derivative of your own.
    code: |
      class Differentiable(torch.autograd.Function):
          forward = staticmethod(lambda ctx, x: failing_call(x))
          backward = staticmethod(lambda ctx, grad: grad)  # your formula; this one passes it on

      y = Differentiable.apply(x)
    fails_on: [current, 1.8.1]
    given: failing_call = torch.unique
    failing: failing_call(x).sum().backward()
    then: assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 1, 1]
