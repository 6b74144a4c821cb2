# Both ONNX exporters, and ONNX Runtime. causes.yaml describes the fields, and equivalents.yaml has
# the remedies for single operators.

setup: |
  import onnxruntime
  import torch
  import torch.nn.functional as F
  from torch import nn

  x, path = torch.rand(4, 4), "model.onnx"


  def model_of(function):
      return type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})().eval()


  def run(x):
      session = onnxruntime.InferenceSession(path)
      return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


  def agrees(model, x):
      other = torch.rand_like(x)  # The export has not seen these values.
      return torch.allclose(run(other), model(other), atol=1e-4)


  def twice_as_operator():
      twice = torch.library.custom_op("demo::twice", lambda x: 2 * x, mutates_args=(), schema="(Tensor x) -> Tensor")
      twice.register_fake(torch.empty_like)
      return twice

causes:
  - id: onnx-package-missing
    when: {kind: missing-tool, feature: package}
    summary: an ONNX package is not installed
    headline: The package $operator is not installed
    text: >-
      The model is not at fault. torch does not install the ONNX packages. Its default exporter needs
      onnx and onnxscript from 2.9 on, and running a model needs onnxruntime.
    upgrade: No. A package is missing.
    upgrade_helps: false

  - id: opset-too-old
    when: {feature: script-operator, wants: .+}
    summary: the opset is too old for the operator
    headline: $operator needs ONNX opset $wants
    text: The TorchScript exporter can translate $operator, but only from opset $wants on, and an older one was asked for.
    upgrade: No. The opset is an argument of the export.
    upgrade_helps: false

  - id: script-exporter-lacks-operator
    when: {feature: [script-operator, script-function]}
    summary: the TorchScript exporter cannot translate the operator
    headline: The TorchScript ONNX exporter cannot translate $operator
    text: >-
      The call runs in PyTorch, but the TorchScript exporter has no translation for it at this opset.
      That is the exporter of dynamo=False, and the default one before torch 2.9.
    upgrade: &deprecated Possibly, if your release is old. This exporter gained operators until it was deprecated, and from 2.6 on there is another.

  - id: script-exporter-needs-shape
    when: {feature: script-shape}
    summary: the TorchScript exporter needs a size that it does not know
    headline: The TorchScript ONNX exporter needs to know the size of an input of $operator
    text: >-
      The exporter translates $operator only if it knows a size, rank or dtype at export time, and
      here it does not. A dynamic axis hides it, and so does a size that is computed from a tensor's shape.
    upgrade: *deprecated

  - id: script-exporter-lacks-complex
    when: {feature: script-complex}
    summary: the TorchScript exporter has no complex numbers
    headline: The TorchScript ONNX exporter does not take complex tensors
    text: The model has a complex tensor, and the TorchScript exporter, that of dynamo=False, translates none.
    upgrade: *deprecated

  - id: script-exporter-rejects-call
    when: {feature: script-arguments}
    summary: the TorchScript exporter cannot translate these arguments
    headline: The TorchScript ONNX exporter cannot translate this call of $operator
    text: >-
      The call runs in PyTorch, but the TorchScript exporter, that of dynamo=False, does not translate
      it with these arguments. The error says which it rejects.
    upgrade: *deprecated

  - id: script-exporter-failed
    when: {feature: script-failed}
    summary: the TorchScript exporter failed
    headline: The TorchScript ONNX exporter failed
    text: >-
      The error comes from inside the exporter of dynamo=False, the default one before torch 2.9. It
      is a gap or a bug there, or a wrong argument of the export, and says nothing against eager mode.
    upgrade: *deprecated

  - id: script-exporter-inputs
    when: {feature: script-inputs}
    summary: an input or output of the model is no tensor
    headline: The TorchScript tracer does not take an input or output of the model
    text: >-
      No operator is missing. The tracer takes and returns only tensors, in tuples, lists or
      dictionaries, and met another object, such as a cache or a configuration.
    upgrade: No. The model's signature is at fault.
    upgrade_helps: false

  - id: opset-unknown
    when: {feature: no-opset}
    summary: this release does not know the opset
    headline: The TorchScript ONNX exporter does not know this opset
    text: The opset_version is outside the range that this release of the exporter writes.
    upgrade: Yes, for an opset that is too new. Those after 20 need the exporter of dynamo=True.

  - id: opset-conversion-failed
    when: {feature: opset-conversion}
    summary: the model could not be converted to the opset that was asked for
    headline: The exported model could not be converted to the opset that was asked for
    text: >-
      The default exporter writes opset 18 or later, and converts the model afterwards to any other.
      That failed, so the file, if one was written, does not have the opset that you asked for.

  - id: onnx-lacks-complex
    when: {feature: onnx-complex}
    summary: the exporter cannot translate the operator for complex numbers
    headline: The ONNX exporter cannot translate $operator for complex numbers
    text: >-
      ONNX Runtime has no complex numbers, so the exporter translates each operator again for pairs
      of real ones. It has no such translation of $operator.

  - id: onnx-lacks-operator
    when: {feature: [onnx-operator, dynamo-export]}
    summary: the exporter cannot translate the operator
    headline: The ONNX exporter cannot translate $operator
    text: >-
      The model was captured, but the installed onnxscript has no translation of $operator. Your code
      may not name it, since calls are decomposed first.

  - id: onnx-translation-failed
    when: {feature: onnx-translation}
    summary: the translation of an operator failed
    headline: The ONNX exporter failed to translate this call of $operator
    text: >-
      The model was captured, and the exporter stopped at $operator. The first exception of the chain
      says why: most often the translation does not cover these arguments.

  - id: onnx-step-failed
    when: {feature: onnx-step}
    summary: the ONNX export failed
    headline: The ONNX export failed, and this text does not show at which operator
    text: This message only wraps another. The exception before it, or under "Exception summary", has the reason.

  - id: runtime-lacks-kernel
    when: {feature: runtime-kernel}
    summary: ONNX Runtime has no kernel for the node
    headline: ONNX Runtime has no kernel for this $operator node
    text: >-
      The export worked, but this build of ONNX Runtime has no kernel of $operator for the node's
      dtype and opset. The error does not say which. Most often it is the dtype: many kernels lack
      float64, bfloat16, bool or the small integers.
    upgrade: Possibly, but of onnxruntime and not of torch.

  - id: onnx-type-invalid
    when: {feature: invalid-type}
    summary: the ONNX operator does not take this dtype
    headline: ONNX's $operator does not take $dtype
    text: >-
      In the model's opset ONNX does not define $operator for $dtype, so the model is invalid. The
      exporter wrote that node for one of your calls, which may have another name.

  - id: onnx-types-mixed
    when: {feature: mixed-types}
    summary: an ONNX node was given two dtypes
    headline: A node of the ONNX model has inputs of two dtypes
    text: >-
      PyTorch promotes the operands of a call to one dtype, and ONNX does not. The exporter, or a tool
      that changed the model afterwards, left out a cast. The error names the node and both types.

  - id: runtime-unknown-operator
    when: {feature: unregistered}
    summary: the model has a node that is no part of ONNX
    headline: ONNX Runtime does not know the node $operator
    text: >-
      The model has a node that this ONNX Runtime does not define. A custom symbolic function writes
      such nodes, and so does an operator_export_type that lets unsupported operators through.

  - id: operator-not-in-opset
    when: {feature: not-in-opset}
    summary: the model's opset has no such operator
    headline: ONNX Runtime finds no $operator in the model's opset
    text: >-
      The model uses $operator, and the opset that it declares does not have it, as far as this ONNX
      Runtime knows. It came in a later opset, or it is a custom operator.

  - id: runtime-too-old
    when: {feature: runtime-too-old}
    summary: ONNX Runtime is older than the model
    headline: This ONNX Runtime is too old for the model's format or opset
    text: No operator is at fault. The model declares a newer IR version or opset than this ONNX Runtime reads.
    upgrade: Not of torch. Upgrade onnxruntime.

  - id: runtime-input-dtype
    when: {feature: input-dtype}
    summary: an input has another dtype than at export
    headline: An input of the ONNX model has the wrong dtype
    text: No operator is at fault. An ONNX model takes only the dtypes with which it was exported, and NumPy's defaults often differ.
    upgrade: &call No. The fault is in the call, not in the release.
    upgrade_helps: false

  - id: runtime-input-shape
    when: {feature: input-shape}
    summary: an input has another shape than at export
    headline: An input of the ONNX model has the wrong shape
    text: No operator is at fault. An ONNX model takes only the sizes of its example input, except in dimensions that were declared dynamic.
    upgrade: *call
    upgrade_helps: false

  - id: runtime-node-failed
    when: {feature: node-failed}
    summary: a node failed while the model ran
    headline: A $operator node failed while ONNX Runtime ran the model
    text: >-
      The model loaded, and this node rejected what it was given; its status message says what. If
      the example input runs and others fail, the export has probably fixed a size of the example.

  - id: onnx-model-invalid
    when: {feature: invalid-model}
    summary: the ONNX model is invalid
    headline: The ONNX model is invalid
    text: >-
      The model was written, but its nodes, types or shapes do not fit together, which is the fault of
      the exporter or of a tool that changed the model. The error names the node, if there is one.
    upgrade: Possibly, of the exporter that wrote it.

  - id: runtime-failed
    when: {feature: runtime-error}
    summary: ONNX Runtime raised an error
    headline: ONNX Runtime raised an error that is not one of the known kinds
    text: The error is ONNX Runtime's, and says nothing about what PyTorch supports.

remedies:
  - id: install-onnx
    causes: [onnx-package-missing]
    text: Install the packages.
    language: shell
    code: |
      pip install onnx onnxscript onnxruntime
    untested: it changes what is installed

  - id: newer-opset
    causes: [opset-too-old]
    text: Export with opset $wants or later. The runtime that loads the model has to support it.
    code: |
      torch.onnx.export(model, (x,), path, opset_version=$wants, dynamo=False)  # before 2.5, without dynamo=
    fails_on: [current]
    given: model = model_of(torch.triu)
    failing: torch.onnx.export(model, (x,), path, opset_version=11, dynamo=False)
    then: assert agrees(model, x)

  - id: other-exporter
    causes:
      [script-exporter-lacks-operator, script-exporter-rejects-call, script-exporter-lacks-complex,
       script-exporter-needs-shape, script-exporter-failed]
    when: {not transformed: fails, not origin: extension, not namespace: _?quantized}
    first: {transformed: passes}
    text: >-
      Try the exporter that is based on torch.export, which decomposes many operators that it cannot
      translate. It needs torch 2.6 or later and onnxscript, and writes opset 18 or later.
    code: |
      torch.onnx.export(model, (x,), path, dynamo=True)
    fails_on: [current]
    given: 'model = model_of(lambda x: torch.fft.fft2(x).abs())'
    failing: torch.onnx.export(model, (x,), path, dynamo=False)
    then: assert agrees(model, x)

  - id: replace-dynamo-export
    causes: [onnx-lacks-operator, dynamo-export-removed]
    when: [{feature: dynamo-export}, {name: dynamo_export}]
    first: {not transformed: fails}
    text: >-
      torch.onnx.dynamo_export was a preview. Use its successor, which translates more operators. It
      needs torch 2.6 or later and onnxscript.
    code: |
      torch.onnx.export(model, (x,), path, dynamo=True)
    fails_on: [current]
    given: 'model = model_of(lambda x: x.roll(1, 0))'
    failing: torch.onnx.dynamo_export(model, x)
    then: assert agrees(model, x)

  - id: upgrade-onnxscript
    causes: [onnx-lacks-operator, onnx-translation-failed]
    when: {works_on: .+}
    first: {}
    text: If your release is older than $works_on, upgrade it together with onnxscript, which has the translations.
    language: shell
    code: |
      pip install --upgrade "torch>=$works_on" onnxscript
    untested: needs an older onnxscript

  - id: fixed-sizes
    causes: [script-exporter-needs-shape]
    text: If the sizes need not vary, export without dynamic_axes, and give the call its sizes as Python integers.
    code: |
      torch.onnx.export(model, (x,), path, dynamo=False)  # before 2.5, without dynamo=
    fails_on: [current]
    given: 'model = model_of(lambda x: x.unfold(1, 2, 2))'
    failing: 'torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": [1]})'
    then: assert agrees(model, x)

  - id: complex-as-pairs
    causes: [onnx-lacks-complex, script-exporter-lacks-complex]
    text: Compute with the real and the imaginary part, as two real tensors.
    code: |
      real, imaginary = torch.view_as_real(z).unbind(-1)  # with dynamo=False, never make z at all
    fails_on: [current]
    given: 'model = model_of(lambda x: torch.fft.fft(x).exp().real)'
    failing: torch.onnx.export(model, (x,), path)
    fixed: |
      def fixed(x):
          z = torch.fft.fft(x)
          real, imaginary = torch.view_as_real(z).unbind(-1)
          return real.exp() * imaginary.cos()

      torch.onnx.export(model_of(fixed), (x,), path)
    then: assert agrees(model, x)

  - id: decompose-operator
    causes: [onnx-lacks-operator]
    when: {origin: extension}
    text: Say how the operator is computed with torch's own, and export the decomposed program.
    code: |
      program = torch.export.export(model, (x,))
      program = program.run_decompositions({$python_op: in_plain_torch})  # your function
      torch.onnx.export(program, f=path, dynamo=True)
    fails_on: [current]
    given: 'model, in_plain_torch = model_of(twice_as_operator()), lambda x: x + x'
    failing: torch.onnx.export(model, (x,), path)
    then: assert agrees(model, x)

  - id: own-translation
    causes: [onnx-lacks-operator, onnx-translation-failed]
    when: {op: .+}
    text: Write the call with other operators, or give the exporter a translation of your own.
    code: |
      from onnxscript import opset18 as op

      def translation(x, *rest):
          return your_formula(op, x)  # built from ONNX's operators, such as op.Mul(x, x)

      table = {$python_op: translation}
      torch.onnx.export(model, (x,), path, dynamo=True, custom_translation_table=table)
    fails_on: [current]
    given: 'model, your_formula = model_of(twice_as_operator()), lambda op, x: op.Add(x, x)'
    failing: torch.onnx.export(model, (x,), path)
    then: assert agrees(model, x)

  - id: own-symbolic
    causes: [script-exporter-lacks-operator]
    when: {op: .+}
    text: Write the call with other operators, or give this exporter a translation of your own.
    code: |
      def symbolic(g, x, *rest):
          return your_formula(g, x)  # built from ONNX's operators, such as g.op("Mul", x, x)

      torch.onnx.register_custom_op_symbolic("$op", symbolic, 9)
    fails_on: [current]
    given: 'model, your_formula = model_of(twice_as_operator()), lambda g, x: g.op("Add", x, x)'
    failing: torch.onnx.export(model, (x,), path, dynamo=False)
    then: |
      torch.onnx.export(model, (x,), path, dynamo=False)
      assert agrees(model, x)

  - id: step-outside-the-model
    causes:
      [script-exporter-lacks-operator, script-exporter-rejects-call, onnx-lacks-operator,
       onnx-translation-failed]
    when: [{op: ''}, {feature: script-arguments}]
    text: Write the step with other calls. If it comes first or last, you can also leave it out of the model.
    code: |
      torch.onnx.export(rest_of_model, (failing_call(x),), path)
    fails_on: [current]
    given: |
      x, rest_of_model = x[None], nn.Linear(3, 2).eval()
      failing_call = lambda x: F.adaptive_avg_pool2d(x, 3)
    failing: 'torch.onnx.export(model_of(failing_call), (x,), path, dynamo=False)'
    then: assert agrees(rest_of_model, failing_call(x))

  - id: known-opset
    causes: [opset-unknown, opset-conversion-failed, operator-not-in-opset]
    text: Leave the opset to the exporter, if your runtime allows that.
    code: |
      torch.onnx.export(model, (x,), path)  # without opset_version
    fails_on: [current]
    given: model = model_of(torch.triu)
    failing: torch.onnx.export(model, (x,), path, opset_version=40, dynamo=False)
    then: assert agrees(model, x)

  - id: old-opset-with-old-exporter
    causes: [opset-conversion-failed]
    text: If you need an opset before 18, the TorchScript exporter writes it directly.
    code: |
      torch.onnx.export(model, (x,), path, opset_version=11, dynamo=False)  # your opset
    fails_on: [current]
    given: |
      import logging, onnx

      model = model_of(lambda x: F.pad(x, (1, 1)).mean(0))
    failing: |
      logged, handler = [], logging.Handler()
      handler.emit = lambda record: logged.append(record.getMessage())
      logging.getLogger("onnxscript").addHandler(handler)
      torch.onnx.export(model, (x,), path, opset_version=11)
      raise RuntimeError("\n".join(logged))
    then: assert agrees(model, x) and onnx.load(path).opset_import[0].version == 11

  - id: check-the-model
    causes: [onnx-model-invalid, runtime-failed]
    text: >-
      Check the model. If that fails, export it with the other exporter, by changing dynamo=. If it
      passes, look at the runtime: its release, its providers and the inputs.
    code: |
      onnx.checker.check_model(path, full_check=True)
    untested: it finds the fault and does not mend it

  - id: report-the-export
    causes: [onnx-step-failed]
    text: Paste the whole traceback, or have the exporter write a report, which lists every operator that it lacks.
    code: |
      torch.onnx.export(model, (x,), path, dynamo=True, report=True)
    untested: it finds the fault and does not mend it

  - id: export-in-float32
    causes: [runtime-lacks-kernel, onnx-type-invalid]
    when: {not dtype: [bool, 'u?int.*', float32]}
    text: Export in float32. If the node computes on integers or booleans, cast them before that call in the model.
    code: |
      torch.onnx.export(model.float(), (x.float(),), path)
    fails_on: [current]
    given: model, x = nn.Conv1d(4, 4, 1).double().eval(), x[None].double()
    failing: |
      torch.onnx.export(model, (x,), path)
      run(x)
    then: assert agrees(model, x.float())

  - id: cast-before-the-node
    causes: [onnx-type-invalid, onnx-types-mixed]
    when: {dtype: [bool, 'u?int.*', float32, '']}
    text: In the model, cast the operands of that call yourself, to one dtype that the ONNX operator takes.
    code: |
      y = failing_call(a.float(), b.float())  # or .long() for an index, and .bool() for a condition
    fails_on: [current]
    given: |
      failing_call = torch.add
      model = model_of(lambda x: failing_call(x > 0.5, x < 0.2).float())
    failing: |
      torch.onnx.export(model, (x,), path, dynamo=False)
      run(x)
    fixed: |
      def fixed(x):
          a, b = x > 0.5, x < 0.2
          y = failing_call(a.float(), b.float())
          return y

      torch.onnx.export(model_of(fixed), (x,), path, dynamo=False)
    then: assert agrees(model, x)

  - id: export-standard-operators
    causes: [runtime-unknown-operator]
    text: >-
      Export without operator_export_type and without custom symbolic functions. That either works,
      or names the operator to replace.
    code: |
      torch.onnx.export(model, (x,), path, dynamo=True)
    fails_on: [current]
    given: 'model = model_of(lambda x: x.logcumsumexp(0))'
    failing: |
      through = torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH
      torch.onnx.export(model, (x,), path, dynamo=False, operator_export_type=through)
      run(x)
    then: assert agrees(model, x)

  - id: load-custom-kernels
    causes: [runtime-unknown-operator, operator-not-in-opset]
    text: If the node is a custom one on purpose, load the library that has its kernel.
    code: |
      options = onnxruntime.SessionOptions()
      options.register_custom_ops_library(library_path)
      session = onnxruntime.InferenceSession(path, options)
    untested: needs a library of custom kernels

  - id: upgrade-onnxruntime
    causes: [runtime-too-old, runtime-lacks-kernel]
    text: Upgrade ONNX Runtime, or export with an older opset_version.
    language: shell
    code: |
      pip install --upgrade onnxruntime  # or onnxruntime-gpu
    untested: needs an older ONNX Runtime

  - id: declare-older-format
    causes: [runtime-too-old]
    when: {wants: .+}
    text: If you cannot, declare the older format. That works unless the model has a dtype that is newer than it.
    code: |
      import onnx

      proto = onnx.load(path)
      proto.ir_version = $wants
      onnx.save(proto, path)
    fails_on: [current]
    given: |
      import onnx

      model = model_of(torch.sin)
      torch.onnx.export(model, (x,), path, dynamo=False)
      newer = onnx.load(path)
      newer.ir_version = 99
      onnx.save(newer, path)
    failing: run(x)
    then: assert agrees(model, x)

  - id: cast-the-input
    causes: [runtime-input-dtype]
    text: Cast the array to the dtype that the error expects. There, "float" means float32.
    code: |
      array = array.astype("float32")  # or "int64", and so on
    fails_on: [current]
    given: |
      torch.onnx.export(model_of(torch.sin), (x,), path, dynamo=False)
      array = x.double().numpy()
    failing: run(torch.from_numpy(array))
    then: assert torch.allclose(run(torch.from_numpy(array)), x.sin(), atol=1e-5)

  - id: export-dynamic-sizes
    causes: [runtime-input-shape, runtime-node-failed]
    text: >-
      If the size is meant to vary, declare that dimension dynamic, with an example whose size there
      is 2 or more. This exporter says so if the model fixes it.
    code: |
      shapes = ({0: torch.export.Dim.DYNAMIC},)  # one entry for each input
      torch.onnx.export(model, (x,), path, dynamo=True, dynamic_shapes=shapes)
    fails_on: [current]
    given: model = nn.Linear(4, 2).eval()
    failing: |
      torch.onnx.export(model, (x,), path, dynamo=False)
      run(x[:3])
    then: assert agrees(model, x[:3])
