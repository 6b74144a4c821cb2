# Autocast, gradient scaling and deterministic algorithms. causes.yaml describes the fields.

setup: |
  import torch
  import torch.nn.functional as F
  from torch import nn

  x = torch.eye(3)

causes:
  - id: unsafe-to-autocast
    when: {feature: unsafe-loss}
    summary: autocast forbids this loss
    headline: Autocast forbids binary_cross_entropy and BCELoss
    text: The loss has a kernel, but its gradient can exceed the range of float16, so autocast refuses it whatever dtype its inputs have.
    upgrade: &purpose No. That is so on purpose.
    upgrade_helps: false

  - id: no-autocast-for-device
    when: {feature: autocast-device}
    summary: this device has no autocast
    headline: This release has no autocast for that device type
    text: >-
      No operator is at fault. torch.autocast was given a device type that it does not support, which
      it refuses even with enabled=False. It takes a type such as "cuda", without an index.
    upgrade: For MPS, yes, to 2.5 or later. Not for Meta.

  - id: no-autocast-for-dtype
    when: {feature: [autocast-dtype, autocast-bfloat16]}
    summary: autocast does not offer this dtype here
    headline: Autocast does not offer this dtype on this device
    text: >-
      No operator is at fault. Autocast casts to float16 or bfloat16, and not every device and release
      has both. If this is a warning, autocast was turned off and the code ran without it.

  - id: autocast-mixed-halves
    when: {feature: autocast-promotion}
    summary: autocast finds no common dtype for a call
    headline: Autocast finds no common dtype for the arguments of a call
    text: >-
      A call such as cat, stack or index_put was given a 16-bit dtype that autocast did not expect.
      Either it differs from autocast's own, or it is a bug: some releases expect float16 on CUDA
      even under an autocast to bfloat16.

  - id: scaler-needs-float32
    when: {feature: [scaler-float16, scaler-bfloat16]}
    summary: GradScaler needs float32 parameters
    headline: GradScaler does not take the gradients of 16-bit parameters
    text: >-
      The parameters that are trained are in float16 or bfloat16. Mixed precision keeps them in
      float32, and lets autocast cast them for each call.
    upgrade: No. The model's dtype is at fault.
    upgrade_helps: false

  - id: no-deterministic-kernel
    when: {feature: no-implementation}
    summary: the kernel is not deterministic
    headline: $operator has no deterministic implementation
    text: >-
      The kernel exists, but its result can differ from run to run, and your code or a library called
      torch.use_deterministic_algorithms(True). If this is a warning, the call ran.

  - id: cublas-not-deterministic
    when: {feature: cublas}
    summary: cuBLAS needs a setting to be deterministic
    headline: cuBLAS is deterministic only with a fixed workspace
    text: No operator is missing. Deterministic algorithms were asked for, and cuBLAS needs an environment variable for that.

remedies:
  - id: loss-with-logits
    causes: [unsafe-to-autocast]
    text: Drop the sigmoid before the loss, and use the loss that takes logits. x.float() does not help.
    code: |
      loss = F.binary_cross_entropy_with_logits(logits, target)  # or nn.BCEWithLogitsLoss
    fails_on: [current]
    given: |
      def under_cuda_autocast(loss_of):
          torch.set_autocast_enabled("cuda", True)
          with torch._subclasses.FakeTensorMode():  # The refusal comes before any kernel.
              return loss_of(torch.empty(3, device="cuda"), torch.empty(3, device="cuda"))
    failing: 'under_cuda_autocast(lambda logits, target: F.binary_cross_entropy(logits.sigmoid(), target))'
    fixed: |
      def fixed(logits, target):
          loss = F.binary_cross_entropy_with_logits(logits, target)
          return loss
    then: |
      assert torch.allclose(fixed(x, x), F.binary_cross_entropy(x.sigmoid(), x))
      assert under_cuda_autocast(fixed).dtype == torch.float32

  - id: autocast-only-where-it-exists
    causes: [no-autocast-for-device]
    text: Enter autocast only on a device that has it.
    code: |
      import contextlib

      has_autocast = x.device.type in ("cpu", "cuda")
      with torch.autocast(x.device.type) if has_autocast else contextlib.nullcontext():
          y = model(x)
    fails_on: [current, 2.1.2]
    given: x, model = x.to("meta"), torch.sin
    failing: |
      with torch.autocast(x.device.type):
          model(x)
    then: assert y.shape == (3, 3)

  - id: default-autocast-dtype
    causes: [no-autocast-for-dtype]
    text: Use the device's own dtype, which is float16 on CUDA and bfloat16 on the CPU. For float32, pass enabled=False.
    code: |
      with torch.autocast(x.device.type):
          y = model(x)
    fails_on: [current]
    given: model = nn.Linear(3, 3)
    failing: |
      import warnings

      warnings.simplefilter("error")
      torch.autocast("cpu", dtype=torch.float64)
    then: assert y.dtype == torch.bfloat16

  - id: call-outside-autocast
    causes: [autocast-mixed-halves]
    text: Turn autocast off around the call.
    code: |
      with torch.autocast(x.device.type, enabled=False):
          y = failing_call(x)
    fails_on: [current]
    given: |
      x, failing_call = x.half(), lambda x: torch.cat([x, x])
      torch.autocast("cpu").__enter__()
    failing: failing_call(x)
    then: assert y.equal(x.repeat(2, 1))

  - id: one-half-dtype
    causes: [autocast-mixed-halves]
    text: If the dtypes differ, you can also give autocast the one that your tensors or weights have.
    code: |
      with torch.autocast(x.device.type, dtype=x.dtype):
          y = failing_call(x)
    fails_on: [current]
    given: 'x, failing_call = x.half(), lambda x: torch.cat([x, x])'
    failing: |
      with torch.autocast("cpu"):
          failing_call(x)
    then: assert y.equal(x.repeat(2, 1))

  - id: train-float32-parameters
    causes: [scaler-needs-float32]
    text: Keep the trained parameters in float32, before the optimizer is made. Training in bfloat16 needs no GradScaler at all.
    code: |
      for parameter in model.parameters():
          if parameter.requires_grad:
              parameter.data = parameter.data.float()
    fails_on: [current]
    given: |
      model = nn.Linear(3, 3).half()

      def step():
          scaler, optimizer = torch.amp.GradScaler("cpu", 8.0), torch.optim.SGD(model.parameters(), 1.0)
          with torch.autocast("cpu", dtype=torch.float16):
              scaler.scale(model(x).sum()).backward()
          scaler.step(optimizer)
    failing: step()
    then: |
      before = model.bias.clone()
      step()
      assert torch.allclose(model.bias, before - 3)

  - id: warn-only
    causes: [no-deterministic-kernel]
    when: {not clues: warn-only}
    text: Keep every other operator deterministic, and let this one run with a warning. Runs may then differ.
    code: |
      torch.use_deterministic_algorithms(True, warn_only=True)  # from torch 1.11
    fails_on: [current, 1.12.1]
    given: |
      torch.use_deterministic_algorithms(True)
      failing_call = lambda x: x.put_(torch.tensor([1]), torch.tensor([5.0]))
    failing: failing_call(x)
    then: assert failing_call(x)[0, 1] == 5 and torch.are_deterministic_algorithms_enabled()

  - id: deterministic-on-cpu
    causes: [no-deterministic-kernel]
    text: If runs have to agree, replace the call, or if it is on a GPU, make it on the CPU. Its backward pass then runs there too.
    code: |
      y = failing_call(x.cpu()).to(x.device)
    untested: needs a GPU

  - id: fix-cublas-workspace
    causes: [cublas-not-deterministic]
    text: Set the variable before the program first uses CUDA.
    language: shell
    code: |
      CUBLAS_WORKSPACE_CONFIG=:4096:8 python your_script.py
    untested: needs a GPU
