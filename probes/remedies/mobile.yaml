# ExecuTorch and Core ML. causes.yaml describes the fields, and equivalents.yaml has the remedies
# for single operators. Core ML runs a model only on macOS, so the tests only convert for it.

setup: |
  import torch
  from torch import nn

  x, other = torch.rand(2, 4, 4)


  def model_of(function):
      return type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})().eval()


  def in_executorch(program, **options):
      from executorch.exir import EdgeCompileConfig, to_edge
      from executorch.runtime import Runtime

      content = to_edge(program, compile_config=EdgeCompileConfig(**options)).to_executorch().buffer
      return Runtime.get().load_program(content).load_method("forward").execute([other])[0]


  def for_core_ml(model):
      import coremltools

      traced, inputs = torch.jit.trace(model, x), [coremltools.TensorType(shape=x.shape)]
      return str(coremltools.convert(traced, inputs=inputs, convert_to="neuralnetwork").get_spec())

causes:
  - id: not-core-aten
    when: {feature: not-core}
    summary: the operator is not one of Core ATen
    headline: $operator is not a Core ATen operator, which ExecuTorch asks for
    text: >-
      The model was exported, but $operator remained when it was decomposed. ExecuTorch accepts only
      the Core ATen operators, unless you allow another for which a delegate or a kernel is linked.

  - id: no-out-variant
    when: {feature: out-variant}
    summary: the operator has no out= variant
    headline: ExecuTorch finds no out= variant of $operator
    text: >-
      ExecuTorch plans all memory ahead, so it needs an out= variant of each operator that no
      delegate took. None is registered for $operator in the process that exports.

  - id: edge-lacks-kernel
    when: {feature: edge-kernel}
    summary: the ExecuTorch runtime has no kernel for the operator
    headline: This ExecuTorch runtime has no kernel for $operator
    text: >-
      The program was exported, but the runtime that loads it has no such kernel. Either ExecuTorch
      has none, or the library that has it was not linked, or a selective build left it out.
    upgrade: Possibly, but of ExecuTorch, whose releases add kernels.

  - id: edge-lacks-backend
    when: {feature: edge-backend}
    summary: the ExecuTorch runtime lacks a delegate
    headline: This ExecuTorch runtime does not have $operator
    text: No operator is at fault. The program was lowered to a delegate that is not linked into the runtime that loads it.
    upgrade: No. The build is at fault, not the release.
    upgrade_helps: false

  - id: edge-lacks-dtype
    when: {feature: edge-dtype}
    summary: ExecuTorch does not take these dtypes
    headline: ExecuTorch does not take this call of $operator with these dtypes
    text: The model was captured, but ExecuTorch has the operator for fewer dtypes, or fewer mixtures of them. The error lists yours.

  - id: edge-call-failed
    when: {feature: edge-call}
    summary: an ExecuTorch kernel rejected its arguments
    headline: ExecuTorch's kernel of $operator rejected its arguments
    text: The runtime has the kernel, and one of its checks failed. The line "Check failed" in the log says which, such as a dtype or a size.

  - id: coreml-lacks-operator
    when: {feature: coreml-operator}
    summary: Core ML Tools cannot convert the operator
    headline: Core ML Tools cannot convert $operator
    text: The model was captured, but the installed coremltools has no conversion of $operator.
    upgrade: Possibly, but of coremltools, whose releases add operators.

  - id: coreml-lacks-function
    when: {feature: coreml-function}
    summary: the traced model has a custom autograd.Function
    headline: Core ML Tools cannot convert a custom autograd.Function
    text: No operator is missing. The trace has a node that calls Python, which is how it records an autograd.Function, such as a memory-saving activation.

  - id: coreml-failed
    when: {feature: coreml-failed}
    summary: Core ML Tools failed to convert a call
    headline: Core ML Tools failed while it converted the model
    text: >-
      The error comes from inside the converter, and says nothing against the model in PyTorch. Its
      line "converting ... op" names the call, whose arguments the conversion may not cover.
    upgrade: Possibly, but of coremltools.

  - id: coreml-dialect
    when: {feature: coreml-dialect}
    summary: the exported program was not decomposed
    headline: Core ML Tools takes an exported program only after its decomposition
    text: No operator is at fault. torch.export gives a graph that is fit for training, and Core ML Tools converts only a functional one.
    upgrade: No. A step is missing.
    upgrade_helps: false

  - id: coreml-rank
    when: {feature: coreml-rank}
    summary: a tensor has more than five dimensions
    headline: Core ML takes no tensor of more than five dimensions
    text: A tensor in the model has six or more dimensions, as after the reshape that cuts an image into windows. The error names its layer.
    upgrade: No. It is a limit of Core ML.
    upgrade_helps: false

  - id: coreml-dtype
    when: {feature: coreml-dtype}
    summary: Core ML's operator does not take this dtype
    headline: Core ML's $operator does not take $dtype
    text: >-
      Core ML's operator $operator takes only the dtypes that the error lists. Either the model gives
      it another, or the converter inferred one wrongly.
    upgrade: Possibly, but of coremltools.

remedies:
  - id: export-in-eval-mode
    causes: [not-core-aten, edge-lacks-kernel]
    when: {name: [bernoulli, native_dropout, native_batch_norm_legit, native_batch_norm_legit_functional]}
    first: {}
    text: This operator most often comes from dropout or batch normalisation in training mode. Export the model in eval mode.
    code: |
      program = torch.export.export(model.eval(), (x,))
    fails_on: [converters]
    fixed_on: [converters]
    given: model = nn.BatchNorm1d(4)
    failing: in_executorch(torch.export.export(model, (x,)))
    then: assert torch.allclose(in_executorch(program), model(other))

  - id: decompose-for-executorch
    causes: [not-core-aten, no-out-variant]
    when: {not namespace: quantized_decomposed}
    text: Say how the operator is computed with others, and lower the decomposed program.
    code: |
      program = torch.export.export(model, (x,))
      program = program.run_decompositions({$python_op: in_plain_torch})  # your function
    fails_on: [converters]
    fixed_on: [converters]
    given: |
      model = model_of(lambda x: torch.hypot(x, x + 1))
      in_plain_torch = lambda a, b: (a * a + b * b).sqrt()
    failing: in_executorch(torch.export.export(model, (x,)))
    then: assert torch.allclose(in_executorch(program), model(other))

  - id: allow-the-operator
    causes: [not-core-aten]
    text: >-
      If a delegate or the runtime has a kernel for it, allow the operator. If none has, the program
      is written all the same, and fails when it is loaded.
    code: |
      from executorch.exir import EdgeCompileConfig

      config = EdgeCompileConfig(_core_aten_ops_exception_list=[$python_op])  # for compile_config=
    fails_on: [converters]
    fixed_on: [converters]
    given: 'program = torch.export.export(model_of(lambda x: x.unfold(1, 2, 2) + 1), (x,))'
    failing: in_executorch(program)
    then: |
      y = in_executorch(program, _core_aten_ops_exception_list=config._core_aten_ops_exception_list)
      assert y.equal(other.unfold(1, 2, 2) + 1)

  - id: load-quantized-variants
    causes: [no-out-variant]
    when: {namespace: quantized_decomposed}
    text: Have a delegate take the quantized operators, or register their out= variants before you export.
    code: |
      import executorch.kernels.quantized
    untested: needs a build of ExecuTorch with its quantized kernels

  - id: link-edge-library
    causes: [edge-lacks-kernel, edge-lacks-backend]
    text: >-
      Link the library that has it, whole, since nothing refers to it by name and a linker drops it.
      Export and run with the same release of ExecuTorch. If no library has it, replace the call.
    language: cmake
    code: |
      target_link_libraries(app PRIVATE "$$<LINK_LIBRARY:WHOLE_ARCHIVE,portable_ops_lib>")  # or xnnpack_backend
    untested: needs a C++ build of ExecuTorch

  - id: usual-dtypes-for-executorch
    causes: [edge-lacks-dtype, edge-call-failed]
    text: If a dtype is at fault, cast the operands of that call in the model, to float32 or for indices to int64.
    code: |
      y = failing_call(x.float())
    fails_on: [converters]
    fixed_on: [converters]
    given: failing_call = torch.sin
    failing: 'in_executorch(torch.export.export(model_of(failing_call), (x.cfloat(),)))'
    fixed: |
      def fixed(x):
          y = failing_call(x.float())
          return y
    then: assert torch.allclose(in_executorch(torch.export.export(model_of(fixed), (x,))), other.sin())

  - id: own-coreml-conversion
    causes: [coreml-lacks-operator]
    text: Write the call with other operators, or register a conversion of your own under the name in the error.
    code: |
      from coremltools.converters.mil import Builder as mb, register_torch_op

      @register_torch_op(torch_alias=["$local_name"])
      def conversion(context, node):
          x = context[node.inputs[0]]
          context.add(your_formula(mb, x), node.name)  # built from MIL's operators, such as mb.mul(x=x, y=x)
    fails_on: [converters]
    fixed_on: [converters]
    given: 'model, your_formula = model_of(torch.sinc), lambda mb, x: mb.real_div(x=mb.sin(x=x), y=x)'
    failing: for_core_ml(model)
    then: assert "sin" in for_core_ml(model)

  - id: convert-exported-program
    causes: [coreml-lacks-function, coreml-failed]
    text: >-
      If you converted a trace, try an exported program, which has the operators inside a function and
      goes through other conversions. Otherwise write that call with other operators.
    code: |
      program = torch.export.export(model, (x,)).run_decompositions({})  # for coremltools.convert
    fails_on: [converters]
    fixed_on: [converters]
    given: |
      import coremltools

      class Sine(torch.autograd.Function):
          forward = staticmethod(lambda ctx, x: x.sin())

      model = model_of(Sine.apply)
    failing: for_core_ml(model)
    then: assert "sin" in str(coremltools.convert(program, convert_to="milinternal"))

  - id: decompose-for-core-ml
    causes: [coreml-dialect]
    text: Decompose the program first.
    code: |
      program = program.run_decompositions({})
    fails_on: [converters]
    fixed_on: [converters]
    given: |
      import coremltools

      program = torch.export.export(model_of(torch.sin), (x,))
    failing: coremltools.convert(program, convert_to="milinternal")
    then: assert "sin" in str(coremltools.convert(program, convert_to="milinternal"))

  - id: merge-dimensions
    causes: [coreml-rank]
    text: Merge dimensions that stay next to each other, such as the batch and the one after it, so that five are left.
    code: |
      y = x.reshape(b * h, size, w, size, c).transpose(1, 2)  # in place of (b, h, size, w, size, c)
    fails_on: [converters]
    fixed_on: [converters]
    given: |
      b, h, w, size, c = 1, 2, 2, 2, 1
      model = model_of(lambda x: x.reshape(b, h, size, w, size, c).transpose(2, 3) + 1)
    failing: for_core_ml(model)
    fixed: |
      def fixed(x):
          y = x.reshape(b * h, size, w, size, c).transpose(1, 2)
          return y + 1
    then: assert for_core_ml(model_of(fixed)) and fixed(x).flatten().equal(model(x).flatten())

  - id: cast-for-core-ml
    causes: [coreml-dtype]
    text: In the model, cast that input to a dtype of the list. Split a complex tensor into its parts first.
    code: |
      y = failing_call(x.real)  # and x.imag. For another dtype: x.float(), or x.int() for an index
    fails_on: [converters]
    fixed_on: [converters]
    given: 'failing_call = lambda x: x[0]'
    failing: 'for_core_ml(model_of(lambda x: failing_call(torch.fft.fft(x)).real))'
    fixed: |
      def fixed(x):
          x = torch.fft.fft(x)
          y = failing_call(x.real)
          return y
    then: assert for_core_ml(model_of(fixed)) and fixed(x).equal(torch.fft.fft(x)[0].real)
