# Remedies that change what is installed or linked, best first. causes.yaml has the fields.

setup: |
  import torch

  x = torch.eye(3)

causes:
  - id: outdated-model
    when: {feature: outdated}
    summary: the saved model uses an operator that was retired
    text: The model was saved by an old release, and calls a form of $operator that no longer runs.
    upgrade: No. It is the newer release that refuses it.
    upgrade_helps: false

  - id: library-not-built
    when: {feature: library}
    summary: this build of torch lacks a maths library
    text: This build of torch was compiled without the library that $operator needs.
    upgrade: No. The build is at fault, not the release.
    upgrade_helps: false

  - id: placeholder-operator
    when: {feature: stub}
    summary: the operator is a placeholder for other backends
    text: >-
      PyTorch reached a placeholder, $operator, which a backend outside PyTorch or a tensor subclass
      has to implement. Either it was called directly, or the tensor's device or layout has no
      kernel of its own.

remedies:
  - id: upgrade
    causes:
      [release-too-old, quantized-into-float, unsupported-dtype, cpu-fallback, no-derivative,
       no-second-derivative, per-channel-input, non-contiguous-input, jagged-lacks-operator,
       masked-lacks-operator, dtensor-lacks-operator]
    when: {runs_from: .+}
    first: {not quantized: 'yes'}
    text: Upgrade to torch $runs_from or later.
    language: shell
    code: |
      pip install --upgrade "torch>=$runs_from"
    fails_on: [1.12.1]
    fixed_on: [current]
    failing: torch.addmm(x.half(), x.half(), x.half())
    fixed: y = torch.addmm(x.half(), x.half(), x.half())
    then: assert y.float().equal(2 * x)

  - id: upgrade-for-transform
    causes: [no-second-derivative, no-forward-derivative, no-batching-rule, vmap-falls-back, not-core-aten, inductor-lowering]
    when: {works_on: .+, runs_from: ''}
    first: {}
    text: If your release is older than $works_on, upgrade. Our test call works there.
    language: shell
    code: |
      pip install --upgrade "torch>=$works_on"
    fails_on: [2.1.2]
    fixed_on: [current]
    given: |
      def second_derivative(x):
          y = torch.nn.functional.grid_sample(x[None, None], x[None, None, :, :2] / 3, align_corners=True)
          [first] = torch.autograd.grad(y.square().sum(), x, create_graph=True)
          return torch.autograd.grad(first.sum(), x)[0]
    failing: second_derivative(x.requires_grad_())
    fixed: y = second_derivative(x.requires_grad_())
    then: assert y.abs().sum() > 0

  - id: pin-release
    causes: [release-too-new, named-tensors-removed]
    when: {last_release: .+}
    text: Until the code is ported, stay on the last recorded release that has it.
    language: shell
    code: |
      pip install "torch==$last_release"
    fails_on: [current]
    fixed_on: [1.8.1]
    failing: torch.ops.aten.qr(x)
    fixed: Q, R = torch.ops.aten.qr(x)
    then: assert torch.allclose(Q @ R, x)

  - id: match-release
    causes: [operator-not-in-release, release-too-new]
    when: {last_release: ''}
    text: Use the release that the code was written for, or that saved the model. To see yours, run
    language: shell
    code: |
      python -c "import torch; print(torch.__version__)"
    untested: the right release depends on the code

  - id: export-again
    causes: [outdated-model]
    text: Load the float weights in this release, then quantize and save the model again.
    code: |
      torch.jit.save(torch.jit.script(model), path)
    untested: needs a model that an old release saved

  - id: install-full-build
    causes: [library-not-built]
    text: >-
      Install a build that has the library, such as PyTorch's own wheel for your device, or make
      the call on another device. To see what your build has, run
    language: shell
    code: |
      python -c "import torch; print(torch.__config__.show())"
    untested: the right build depends on the machine

  - id: call-public-function
    causes: [placeholder-operator]
    text: >-
      Call the public function, with dense tensors on the CPU or on CUDA. For a vendor's device,
      import or upgrade its package.
    code: |
      y = public_function(x.to_dense().cpu())  # and likewise for its other tensors
    fails_on: [current]
    given: |
      x, weight = x[None, None], torch.ones(1, 1, 1, 1)
      public_function = lambda x: torch.nn.functional.conv2d(x, weight)
    failing: torch.ops.aten.convolution_overrideable(x, weight, None, [1], [0], [1], False, [0], 1)
    then: assert y.equal(x)

  - id: import-extension
    causes: [extension-not-loaded]
    when: {namespace: [torchvision, torchaudio]}
    text: Import the package that defines the operator before you call it or load the model.
    code: |
      import $namespace
    fails_on: [current]
    failing: torch.ops.torchvision.nms(torch.ones(1, 4), torch.ones(1), 0.5)
    then: assert torch.ops.torchvision.nms(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]

  - id: reinstall-together
    causes: [extension-without-device, extension-not-loaded, extension-mismatched]
    when: {namespace: [torchvision, torchaudio]}
    text: >-
      Reinstall torch and $namespace in one command and from one index, so that the builds match.
      Their versions should then end alike, as in +cu126, and neither in +cpu.
    language: shell
    code: |
      pip install --force-reinstall torch $namespace  # add your CUDA --index-url
      python -c "import torch, $namespace; print(torch.__version__, $namespace.__version__)"
    untested: needs a mismatched installation

  - id: rebuild-extension
    causes: [extension-without-device, extension-not-loaded]
    when: {not namespace: [torchvision, torchaudio]}
    text: >-
      Import the extension before the call. If you do, install a build of it for your torch and CUDA
      versions, or compile it against them. Without --no-cache-dir, pip reuses the wheel that it built
      against your old torch.
    language: shell
    code: |
      pip install --force-reinstall --no-cache-dir --no-deps --no-build-isolation --no-binary :all: PACKAGE
    untested: needs the extension and a CUDA toolkit

  - id: link-torch-cuda
    causes: [cuda-not-linked]
    text: Use the CUDA build of libtorch, and make the linker keep torch_cuda.
    language: cmake
    code: |
      target_link_libraries(app "-Wl,--no-as-needed" $${TORCH_LIBRARIES})
      # On Windows, call LoadLibraryA("torch_cuda.dll") before the first CUDA call.
    untested: needs a GPU and a C++ build

  - id: load-on-cpu
    causes: [cpu-only-torch]
    text: Install a CUDA build of torch, or load the model onto the CPU.
    code: |
      model = torch.jit.load(path, map_location="cpu")  # torch.load takes map_location too
    untested: needs a model that was saved on a GPU

  - id: load-backend
    causes: [backend-not-loaded]
    text: >-
      Install a build of torch that has this backend, and import its package, such as torch_xla or
      torch_npu, before the first call. Or use the CPU.
    code: |
      x = torch.ones(2, device="cpu")
    untested: needs the device
