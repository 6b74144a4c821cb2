# Dynamo, Inductor and torch.export. causes.yaml describes the fields, and tracing.yaml has what
# follows from tensors without data.

setup: |
  import functools

  import torch
  from torch import nn

  x = torch.eye(3) + 1
  with_inductor = torch.compile
  torch.compile = functools.partial(torch.compile, backend="aot_eager")  # It needs no C++ compiler.


  def model_of(function):
      return type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})().eval()

causes:
  - id: compiler-lacks-layout
    when: {feature: tensor-kind}
    summary: Dynamo does not trace this kind of tensor
    headline: torch.compile does not trace sparse or strided nested tensors
    text: >-
      No kernel is missing. Dynamo, which traces for torch.compile and for strict export, stops at
      such a tensor whatever is done with it. With fullgraph=True that is an error.

  - id: compiler-lacks-quantized
    when: {feature: quantized-model}
    summary: quantized tensors cannot be traced
    headline: torch.compile and torch.export do not trace quantized tensors or packed weights
    text: >-
      No kernel is missing. The model was quantized by torch.ao.quantization, and its tensors and
      packed weights have no fake counterpart to trace with.

  - id: compiler-skips-rnn
    when: {feature: rnn}
    summary: Dynamo does not trace recurrent layers
    headline: Dynamo does not trace nn.RNN, nn.GRU or nn.LSTM
    text: No kernel is missing. Dynamo leaves these layers to eager mode on purpose, and with fullgraph=True or in a strict export that is an error.

  - id: graph-break
    when: {feature: graph-break}
    summary: Dynamo cannot trace a piece of Python
    headline: Dynamo cannot trace a piece of the model's Python
    text: >-
      This is a graph break, and says nothing against the code in eager mode. The error names what
      Dynamo could not follow. It is fatal only with fullgraph=True or in a strict export; otherwise
      that piece runs uncompiled.

  - id: python-reads-data
    when:
      - {wording: fake-data}
      - {wording: unallocated-data, clues: compile}
      - {wording: subclass-values, under: [compile, export, onnx]}
    summary: code outside PyTorch reads a tensor while it is traced
    headline: Code outside PyTorch reads a tensor's memory while it is traced
    text: >-
      No operator is missing. A tensor was handed to NumPy, or to a kernel that reads its
      memory, and torch.compile and torch.export trace with fake tensors, which have no memory.
    upgrade: No. A fake tensor has no memory in any release.
    upgrade_helps: false

  - id: compiled-derivative
    when: {feature: compiled-derivative}
    summary: compiled code has only a first backward derivative
    headline: A compiled function cannot be differentiated twice, or in forward mode from outside
    text: No operator lacks a derivative here. torch.compile builds one backward pass ahead of time, and none of another kind.

  - id: donated-buffers
    when: {feature: donated-buffers}
    summary: the compiled backward pass can run only once
    headline: The compiled backward pass cannot keep its graph
    text: No operator is at fault. The backward pass was compiled to reuse the memory of its saved tensors, and was then called with retain_graph or create_graph.
    upgrade: No. It is a setting.
    upgrade_helps: false

  - id: too-many-recompilations
    when: {feature: recompiles}
    summary: a function was compiled too often
    headline: torch.compile reached its limit of recompilations
    text: >-
      No operator is at fault. The function is compiled again for each new Python value, type or shape
      that it depends on. Past the limit it runs uncompiled, or raises with fullgraph=True.
    upgrade: No. The limit is a setting.
    upgrade_helps: false

  - id: branch-not-captured
    when: {feature: higher-order}
    summary: a function given to torch.cond or the like breaks its rules
    headline: A function that was given to torch.cond or the like could not be captured
    text: >-
      Such a function has to be traced without a graph break, must not change its inputs, and must not
      return one of them or a view of one. The error says which rule was broken.

  - id: constraints-violated
    when: {feature: constraints}
    summary: the model does not allow a size to vary as declared
    headline: A size was declared dynamic, and the model does not let it vary so
    text: >-
      No operator is missing. While it was traced, the model fixed or limited a dimension that was
      declared dynamic, for example by using it beside a tensor of constant size. An example of size
      0 or 1 can do so too.

  - id: unknown-container
    when: {feature: container}
    summary: an input or output of the model is of an unknown class
    headline: torch.export does not know the class of an input or output
    text: No operator is missing. A graph takes and returns tensors and numbers, in tuples, lists, dictionaries or classes that were registered.

  - id: exporting-script-module
    when: {feature: script-module}
    summary: the model is a ScriptModule
    headline: torch.export does not take a ScriptModule
    text: The model went through torch.jit, and torch.export traces Python. The default ONNX exporter uses it too.
    upgrade: No. The fault is in the call, not in the release.
    upgrade_helps: false

  - id: shapes-argument
    when: {feature: shapes-argument}
    summary: dynamic_shapes does not match the inputs
    headline: The dynamic shapes that were given do not match the model's inputs
    text: No operator is at fault. dynamic_shapes needs one entry for each argument of forward, nested as that argument is.
    upgrade: No. The fault is in the call, not in the release.
    upgrade_helps: false

  - id: tensor-from-outside
    when: {feature: outside-tensor}
    summary: the model uses a tensor that is not its own
    headline: The exported model uses a tensor that is no input, parameter or buffer
    text: No operator is missing. The code reads a global tensor, or one of an object that is no submodule, and this export cannot store it.
    upgrade: Probably. Later releases store such a tensor as a constant.

  - id: graph-not-valid
    when: {feature: verifier}
    summary: the exported graph breaks a rule
    headline: The exported graph breaks a rule of torch.export or ExecuTorch
    text: >-
      The model was captured, and a verifier rejected the graph, as it was exported or as a later pass
      or a delegate changed it. The message states the rule, and says nothing against eager mode.

  - id: export-failed
    when: {feature: export-failed}
    summary: torch.export failed
    headline: torch.export failed at a step of its own
    text: The error comes from inside torch.export, and does not show that an operator is unsupported. It is a wrong argument of the export, or a gap in it.

  - id: raised-while-tracing
    when: {feature: while-tracing}
    summary: an exception was raised while the model was traced
    headline: An exception was raised while the model was traced
    text: >-
      The text does not show whose fault it is. If the model also fails in eager mode, the error is
      its own, such as a wrong shape. If it runs there, the tracer cannot follow a call on its fake
      tensors, or failed for a reason of its own.

  - id: no-c-compiler
    when: {feature: c-compiler}
    summary: the machine has no C or C++ compiler
    headline: torch.compile finds no C or C++ compiler
    text: The model is not at fault. Inductor builds its CPU kernels with a C++ compiler, and Triton needs a C compiler for those of a GPU.
    upgrade: &tool No. A tool is missing from the machine.
    upgrade_helps: false

  - id: build-files-missing
    when: {feature: [python-headers, libcuda]}
    summary: a file that the compiled kernels need is missing
    headline: torch.compile cannot build its kernels on this machine
    text: The model is not at fault. The kernels are built as Python extensions, and the compiler does not find the header or library that the error names.
    upgrade: *tool
    upgrade_helps: false

  - id: no-triton
    when: {feature: triton}
    summary: Triton is missing, or does not match torch
    headline: Triton is missing, or is not the release that its caller needs
    text: The model is not at fault. Inductor writes GPU kernels in Triton, and each torch needs its own release of it. On Windows, torch does not install one.
    upgrade: Not torch alone. The two must match.
    upgrade_helps: false

  - id: compile-not-on-this-machine
    when: {feature: [platform, old-gpu]}
    summary: torch.compile does not support this machine
    headline: This release of torch.compile does not support this Python, system or GPU
    text: The model is not at fault, and the error says what is. A new Python is usually supported a release or two later, and Triton needs a GPU of capability 7.0 or more.
    upgrade: Possibly for a Python or a system, and not for an old GPU.

  - id: kernel-exceeds-gpu
    when: {feature: triton-limit}
    summary: a generated kernel needs more than this GPU has
    headline: A kernel that Inductor generated needs more than this GPU has
    text: The Triton kernel asks for more shared memory, or a newer float8 type, than the GPU offers. That says nothing of eager mode.

  - id: cuda-graph-overwritten
    when: {feature: cuda-graphs}
    summary: a later run overwrote the output of a CUDA graph
    headline: An output of a compiled function was overwritten by its next run
    text: No operator is at fault. With CUDA graphs, as in mode="reduce-overhead", every run writes its outputs into the same memory.
    upgrade: No. That is how CUDA graphs work.
    upgrade_helps: false

  - id: inductor-lowering
    when: {feature: lowering}
    summary: Inductor failed at an operator
    headline: Inductor failed to generate code for $operator
    text: The graph was captured, and Inductor stopped at this call of $operator. That says nothing against the call in eager mode.

  - id: compiler-failed
    when: {kind: compiler-failure, not feature: dynamo}
    summary: the backend of torch.compile failed
    headline: The backend of torch.compile failed
    text: >-
      The graph was captured, and the backend, which is Inductor by default, failed to compile it. The
      inner error is the compiler's or its tools', and does not show that an operator is unsupported.

  - id: dynamo-failed
    when: {kind: compiler-failure}
    summary: Dynamo failed
    headline: Dynamo failed while it read the model's Python
    text: The error comes from inside Dynamo, and does not show that an operator is unsupported. If the model runs in eager mode, it is a bug or a gap in Dynamo.

remedies:
  - id: allow-graph-breaks
    causes: [compiler-lacks-layout, compiler-lacks-quantized, compiler-skips-rnn, graph-break]
    when: {under: compile}
    text: Under torch.compile, drop fullgraph=True. That part then runs in eager mode, and the rest is compiled.
    code: |
      compiled = torch.compile(model, fullgraph=False)
    fails_on: [current]
    given: 'x, model = x.to_sparse(), lambda x: torch.sparse.mm(x, torch.ones(3, 3)).sin()'
    failing: torch.compile(model, fullgraph=True)(x)
    then: assert torch.allclose(compiled(x), model(x))

  - id: dense-before-the-graph
    causes: [compiler-lacks-layout]
    text: >-
      For one whole graph, make the tensor dense outside the traced function, and use dense operators
      in it. to_dense() inside the function still raises. A nested tensor can be torch.jagged instead.
    code: |
      y = compiled(x.to_dense())
    fails_on: [current]
    given: 'x, compiled = x.to_sparse(), torch.compile(lambda x: x * 2, fullgraph=True)'
    failing: compiled(x)
    then: assert y.equal(2 * x.to_dense())

  - id: export-without-dynamo
    causes: [compiler-skips-rnn, graph-break, dynamo-failed]
    # Without a traceback, nothing tells torch.compile from a strict export.
    when: [{under: [export, onnx, executorch, coreml]}, {not clues: python}]
    text: In an export, do without Dynamo, so that Python itself runs the code. What it computes without tensors becomes a constant.
    code: |
      program = torch.export.export(model, (x,), strict=False)
    fails_on: [current]
    given: |
      import zlib

      model = model_of(lambda x: x * zlib.crc32(b"a"))
    failing: torch.export.export(model, (x,), strict=True)
    then: assert program.module()(x + 1).equal(model(x + 1))

  - id: quantize-with-torchao
    causes: [compiler-lacks-quantized]
    text: Quantize the float model with torchao, whose tensors are made to be traced.
    code: |
      from torchao.quantization import Int8WeightOnlyConfig, quantize_

      quantize_(model, Int8WeightOnlyConfig())
    fails_on: [current]
    given: model = nn.Sequential(nn.Linear(3, 3)).eval()
    failing: torch.export.export(torch.ao.quantization.quantize_dynamic(model), (x,))
    then: |
      for traced in (torch.export.export(model, (x,)).module(), torch.compile(model, fullgraph=True)):
          assert torch.allclose(traced(x), model(x))

  - id: differentiate-uncompiled
    causes: [compiled-derivative]
    text: Run the pass that needs this derivative, such as that of a gradient penalty, uncompiled.
    code: |
      with torch.compiler.set_stance("force_eager"):  # before torch 2.6, call the original model
          y = compiled(x)
    fails_on: [current]
    given: |
      compiled = torch.compile(lambda x: x.sin())
      x.requires_grad_()

      def second_derivative(y):
          [first] = torch.autograd.grad(y.sum(), x, create_graph=True)
          first.sum().backward()
          return x.grad
    failing: second_derivative(compiled(x))
    then: assert torch.allclose(second_derivative(y), -x.sin())

  - id: keep-saved-tensors
    causes: [donated-buffers]
    text: Turn that off before you compile. It allows retain_graph; a second derivative needs an uncompiled pass.
    code: |
      torch._functorch.config.donated_buffer = False
    fails_on: [current]
    given: |
      import torch._functorch.config

      def backward_twice():
          compiled = with_inductor(lambda x: (x @ x).softmax(0).square().sum())
          compiled(x.requires_grad_()).backward()
          x.grad, y = None, compiled(x)
          return [torch.autograd.grad(y, x, retain_graph=True)[0] for _ in range(2)]
    failing: backward_twice()
    then: assert torch.equal(*backward_twice())

  - id: raise-recompile-limit
    causes: [too-many-recompilations]
    text: TORCH_LOGS=recompiles shows what changes. Pass that as a tensor, or if the variants are few, raise the limit.
    code: |
      torch._dynamo.config.recompile_limit = 64  # before torch 2.7: cache_size_limit
    fails_on: [current]
    given: 'compiled = torch.compile(lambda x, text: x + len(text), backend="eager", fullgraph=True)'
    failing: '[compiled(x, "a" * n) for n in range(10)]'
    then: assert all(compiled(x, "a" * n).equal(x + n) for n in range(10))

  - id: clone-in-the-branch
    causes: [branch-not-captured]
    text: If a function returns its input or a view of it, return a copy.
    code: |
      y = torch.cond(x.sum() > 0, lambda x: x.clone(), lambda x: -x, (x,))  # in place of lambda x: x
    fails_on: [current]
    failing: 'torch.export.export(model_of(lambda x: torch.cond(x.sum() > 0, lambda x: x, torch.neg, (x,))), (x,))'
    fixed: |
      def fixed(x):
          y = torch.cond(x.sum() > 0, lambda x: x.clone(), lambda x: -x, (x,))
          return y
    then: assert torch.export.export(model_of(fixed), (x,)).module()(-x).equal(x)

  - id: let-export-find-the-range
    causes: [constraints-violated, shapes-argument]
    when: {not under: compile}
    text: >-
      Give each input an entry, and let the export work out the range of each size. One that the
      model fixes then stays fixed, silently; to keep it dynamic, change the line that fixes it.
    code: |
      shapes = ({0: torch.export.Dim.AUTO},)  # one entry for each argument, and None for a static one
      program = torch.export.export(model, (x,), dynamic_shapes=shapes)
    fails_on: [current]
    given: 'model = model_of(lambda x: x + 1 if len(x) < 100 and x.shape[0] > 2 else x)'
    failing: 'torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))'
    then: assert program.module()(x).equal(x + 1)

  - id: mark-maybe-dynamic
    causes: [constraints-violated]
    when: {under: compile}
    text: Ask for a dynamic size without insisting on it.
    code: |
      torch._dynamo.maybe_mark_dynamic(x, 0)  # in place of mark_dynamic
    fails_on: [current]
    given: 'compiled = torch.compile(lambda x: x + torch.ones(3, 3))'
    failing: |
      torch._dynamo.mark_dynamic(x, 0)
      compiled(x)
    then: assert compiled(x).equal(x + 1)

  - id: pass-only-tensors
    causes: [unknown-container, script-exporter-inputs]
    text: >-
      Export a wrapper that takes and returns only tensors. If the object is the cache of a
      transformers model, call that with use_cache=False.
    code: |
      class Wrapper(torch.nn.Module):
          def __init__(self, model):
              super().__init__()
              self.model = model

          def forward(self, x):
              return self.model(x).logits  # build other arguments here, and pick the tensors out
    fails_on: [current]
    given: |
      import types

      model = model_of(lambda x: types.SimpleNamespace(logits=x.sin()))
    failing: torch.export.export(model, (x,))
    then: |
      for traced in (torch.export.export(Wrapper(model), (x,)).module(), torch.jit.trace(Wrapper(model), x)):
          assert traced(-x).equal((-x).sin())

  - id: export-the-python-model
    causes: [exporting-script-module]
    text: Export the model as it was before torch.jit. For ONNX, dynamo=False also takes a ScriptModule.
    code: |
      program = torch.export.export(model, (x,))  # not torch.jit.script(model)
    fails_on: [current]
    given: model = nn.Linear(3, 3)
    failing: torch.export.export(torch.jit.script(model), (x,))
    then: assert program.module()(x).equal(model(x))

  - id: register-as-buffer
    causes: [tensor-from-outside]
    text: Make the tensor a buffer of the model, and read it from there.
    code: |
      self.register_buffer("table", table)  # in __init__
    fails_on: [2.1.2]
    given: table = torch.ones(3)
    failing: 'torch.export.export(model_of(lambda x: x + table), (x,))'
    fixed: |
      class Model(nn.Module):
          def __init__(self):
              super().__init__()
              self.register_buffer("table", table)

          def forward(self, x):
              return x + self.table
    then: assert torch.export.export(Model(), (x,)).module()(x).equal(x + 1)

  - id: export-step-by-step
    causes: [graph-not-valid, export-failed]
    text: Export the model by itself, and add each further pass or delegate in turn. A draft export lists the problems that it can work around.
    code: |
      program = torch.export.draft_export(model.eval(), (x,))  # from torch 2.8
    untested: it finds the fault and does not mend it

  - id: run-in-eager-mode-first
    causes: [raised-while-tracing]
    text: Call the model itself with the same inputs. If that raises, mend that error, or explain it.
    code: |
      model(x)  # not compiled or exported
    untested: it finds the fault and does not mend it

  - id: install-c-compiler
    causes: [no-c-compiler]
    text: Install a compiler. If you have one, name it in the variables CXX and CC.
    language: shell
    code: |
      apt-get install g++  # macOS: xcode-select --install. Windows: MSVC, from its developer prompt
    untested: it changes what is installed

  - id: install-python-headers
    causes: [build-files-missing]
    when: {feature: python-headers}
    text: Install the headers of the Python that you run.
    language: shell
    code: |
      apt-get install python3-dev  # or python3.12-dev, and so on
    untested: it changes what is installed

  - id: find-libcuda
    causes: [build-files-missing]
    when: {feature: libcuda}
    text: Tell Triton which folder has the driver's libcuda.so.
    language: shell
    code: |
      export TRITON_LIBCUDA_PATH=/usr/lib/x86_64-linux-gnu  # see: ldconfig -p | grep libcuda
    untested: needs a GPU

  - id: install-triton
    causes: [no-triton]
    text: On Linux, reinstall your release of torch, which brings the Triton that fits. On Windows, install the triton-windows for it.
    language: shell
    code: |
      pip install --force-reinstall "torch==YOUR_RELEASE"  # add your CUDA --index-url
    untested: needs a GPU

  - id: clone-graph-output
    causes: [cuda-graph-overwritten]
    text: Copy what you keep, outside the compiled function, before you call it again.
    code: |
      y = compiled(x).clone()
    untested: needs a GPU

  - id: leave-call-uncompiled
    causes: [inductor-lowering, compiler-failed, dynamo-failed, raised-while-tracing, kernel-exceeds-gpu]
    when: {under: compile}
    text: If the model runs in eager mode, keep the function with the failing call out of the graph, and compile without fullgraph=True.
    code: |
      failing_call = torch.compiler.disable(failing_call)
    fails_on: [current]
    given: |
      import torch._inductor.config

      torch._inductor.config.implicit_fallbacks = False  # So Inductor fails at an unknown operator.
      twice = torch.library.custom_op("demo::twice", lambda x: 2 * x, mutates_args=(), schema="(Tensor x) -> Tensor")
      twice.register_fake(torch.empty_like)
      failing_call = lambda x: twice(x)
      compiled = with_inductor(lambda x: failing_call(x))
    failing: compiled(x)
    then: assert compiled(x).equal(2 * x)

  - id: run-uncompiled
    causes:
      [no-c-compiler, build-files-missing, no-triton, compile-not-on-this-machine, compiler-failed,
       inductor-lowering, kernel-exceeds-gpu]
    text: Or do without the compiler. The results are the same, at the speed of eager mode.
    code: |
      compiled = model  # in place of torch.compile(model). In a library, set TORCHDYNAMO_DISABLE=1
    fails_on: [current]
    given: |
      import torch._inductor.config

      torch._inductor.config.cpp.cxx = ("no-such-compiler",)
      torch._inductor.config.fx_graph_cache = False
      model = lambda x: x.sin() * 3
    failing: with_inductor(model)(x)
    then: |
      import os

      os.environ["TORCHDYNAMO_DISABLE"] = "1"
      assert compiled(x).equal(3 * x.sin()) and with_inductor(model)(x).equal(3 * x.sin())
