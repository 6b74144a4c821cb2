# Remedies for quantized models, best first. causes.yaml describes the fields.

setup: |
  import linecache
  import torch
  from torch import nn

  x = torch.rand(1, 2, 4, 4)
  q = torch.quantize_per_tensor(x, 0.01, 0, torch.quint8)

  def convert(model, sample=x):
      model.eval().qconfig = torch.quantization.default_qconfig
      torch.quantization.prepare(model, inplace=True)
      model(sample)
      return torch.quantization.convert(model)

  def wrapped(model):
      return convert(torch.quantization.QuantWrapper(model))

  class Calls(nn.Module):
      def __init__(self, function):
          super().__init__()
          self.function = function

      def forward(self, x):
          return self.function(x)

  def compiled(source, file):  # So that a traceback shows the file's lines.
      linecache.cache[file] = (len(source), None, source.splitlines(True), file)
      return compile(source, file, "exec")

  def close(a, b):
      return (a - b).abs().max() < 0.1

remedies:
  - id: torchvision-quantizable
    causes: [quantized-arithmetic, quantized-into-float]
    when:
      - {library: torchvision, not clues: check}
      - {library: torchvision, clues: ['has:ResNet', 'has:MobileNetV2', 'has:ShuffleNetV2', 'has:GoogLeNet', 'has:Inception3']}
    text: >-
      Use torchvision's quantizable version of the model, which needs no edit and loads the same
      weights. There is one of ResNet, ResNeXt, MobileNetV2, ShuffleNet, GoogLeNet and Inception.
    code: |
      quantizable = torchvision.models.quantization.resnet18(quantize=False)  # or yours
      quantizable.load_state_dict(model.state_dict())  # of the float model
      quantizable.eval().fuse_model()
      quantizable.qconfig = torch.quantization.get_default_qconfig(torch.backends.quantized.engine)
      prepared = torch.quantization.prepare(quantizable)
      for batch in calibration:  # a few batches of real inputs
          prepared(batch)
      quantized = torch.quantization.convert(prepared)
    fails_on: [current]
    given: |
      import torchvision
      model, image = torchvision.models.resnet18(), torch.rand(1, 3, 32, 32)
      calibration = [image]
    failing: convert(torch.quantization.QuantWrapper(model), image)(image)
    then: assert quantized(image).shape == (1, 1000) and quantized.fc.weight().is_quantized

  - id: mend
    causes: &mendable [quantized-arithmetic, quantized-into-float, missing-dequantstub, missing-quantstub, quantized-twice,
                       weight-is-method, fast-path-reads-weights, non-contiguous-input, convert-on-gpu, quantized-on-gpu]
    when:
      - {library: .+, quantized: 'yes', clues: 'has:Module'}
      - {library: .+, quantized: 'yes', not clues: check, since: '1.13'}
      - {library: .+, quantized: 'yes', not clues: [check, old-release], release: ''}
    text: >-
      Let probe-matrix mend the model, with no edit to $library. Given the float model, it tries each way
      to quantize it, and returns the fastest that stays accurate. Given the converted one, it repairs
      the calls that fail.
    code: &mend |
      from probe_matrix import mend
      quantized = mend(model, calibration)  # calibration: a list of real inputs
      print(quantized.mend_report)
    fails_on: [current]
    given: |
      exec(compiled("def twice(x): return x + x", "site-packages/blocks/ops.py"))
      model, calibration = wrapped(Calls(twice)), [x]
    failing: model(x)
    then: assert close(quantized(x), x + x)

  - id: fx-mode
    causes: [quantized-arithmetic, quantized-into-float, missing-dequantstub, missing-quantstub, weight-is-method]
    when:
      - {library: .+, clues: traceable}
      # An error's text cannot show whether the model traces. Those of transformers do not.
      - {not library: ['', transformers], not clues: check, since: '1.13'}
      - {not library: ['', transformers], not clues: check, release: ''}
    text: >-
      Quantize the float model in FX mode, which fuses layers, rewrites such calls and places the stubs
      itself, with no edit to $library. FX must be able to trace the model: probe-matrix check tries
      that, and offers this only if it can.
    code: |
      from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx
      prepared = quantize_fx.prepare_fx(model.eval(), get_default_qconfig_mapping(), (x,))
      for batch in calibration:  # a few batches of real inputs, such as x
          prepared(batch)
      quantized = quantize_fx.convert_fx(prepared)
    fails_on: [current, 2.1.2]
    given: |
      library, calibration = {}, [x]
      exec(compile("def twice(x): return x + x", "site-packages/blocks/ops.py", "exec"), library)
      model = nn.Sequential(nn.Conv2d(2, 2, 1), Calls(library["twice"]))
    failing: wrapped(model)(x)
    then: assert close(quantized(x), model(x)) and "quantized.add" in quantized.code

  - id: float-functional-scalar
    causes: [quantized-arithmetic]
    when:
      - {name: [add, mul, empty_strided], failed_op: 'aten::empty_strided'}
      - {name: [add, mul], op: '.*\.Scalar.*'}
    text: Add or multiply by a number through a FloatFunctional, then prepare and convert again.
    code: |
      self.scalar_op = torch.nn.quantized.FloatFunctional()  # in __init__, one for each
      out = self.scalar_op.${method}_scalar(x, 2.0)  # in forward: add_scalar or mul_scalar
    fails_on: [current, 1.9.0]
    failing: |
      wrapped(Calls(lambda x: x * 2))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.scalar_op = torch.nn.quantized.FloatFunctional()

          def forward(self, x):
              out = self.scalar_op.mul_scalar(x, 2.0)
              return out
    then: assert close(wrapped(Block())(x), x * 2)

  - id: float-functional-add
    causes: [quantized-arithmetic]
    when:
      - {name: add, not failed_op: 'aten::empty_strided', not op: '.*\.Scalar.*'}
      - {name: [empty, ''], not source: '[^+]*\*[^+]*'}
    text: &float-functional >-
      Use one FloatFunctional per operation, so that each observes its own output scale. To keep the
      accuracy, fuse each convolution with its batch norm and ReLU (torch.quantization.fuse_modules),
      but leave out a ReLU that forward calls twice. Then prepare, calibrate and convert again.
    code: |
      self.skip_add = torch.nn.quantized.FloatFunctional()  # in __init__
      out = self.skip_add.add(out, identity)  # in forward, in place of out += identity
    fails_on: [current, 1.4.0, 1.8.1]
    failing: |
      wrapped(Calls(lambda x: x.clone().add_(x)))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.skip_add = torch.nn.quantized.FloatFunctional()

          def forward(self, x):
              out, identity = x, x
              out = self.skip_add.add(out, identity)
              return out
    then: assert close(wrapped(Block())(x), x + x)

  - id: float-functional-mul
    causes: [quantized-arithmetic]
    when:
      - {name: mul, not failed_op: 'aten::empty_strided', not op: '.*\.Scalar.*'}
      - {name: [empty, ''], source: '.*\*.*'}
    text: *float-functional
    code: |
      self.mul_op = torch.nn.quantized.FloatFunctional()  # in __init__
      out = self.mul_op.mul(a, b)  # in forward, in place of a * b; or mul_scalar(a, 2.0)
    fails_on: [current, 1.8.1]
    failing: |
      wrapped(Calls(lambda x: x * x))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.mul_op = torch.nn.quantized.FloatFunctional()

          def forward(self, x):
              a, b = x, x
              out = self.mul_op.mul(a, b)
              return out
    then: assert close(wrapped(Block())(x), x * x)

  - id: float-functional-cat
    causes: [quantized-arithmetic]
    when: {name: cat}
    text: >-
      Use one FloatFunctional per operation, so that each observes its own output scale. Then
      prepare, calibrate and convert again. Every input must be quantized.
    code: |
      self.cat_op = torch.nn.quantized.FloatFunctional()  # in __init__
      out = self.cat_op.cat([a, b], dim=1)  # in forward, in place of torch.cat
    fails_on: [1.4.0]
    failing: |
      wrapped(Calls(lambda x: torch.cat([x, x], 1)))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.cat_op = torch.nn.quantized.FloatFunctional()

          def forward(self, x):
              a, b = x, x
              out = self.cat_op.cat([a, b], dim=1)
              return out
    then: assert close(wrapped(Block())(x), torch.cat([x, x], 1))

  - id: quantized-equivalent
    causes: [quantized-into-float]
    when: {equivalent: .+, device: cpu}
    text: >-
      Call the quantized equivalent, which the record shows running on QuantizedCPU from
      $equivalent_from. You choose the scale and zero point of its output.
    code: |
      y = torch.ops.quantized.$equivalent
    fails_on: [current, 2.1.2]
    given: qx, dim, output_scale, output_zero_point = q, 1, 1 / 256, 0
    failing: q.softmax(1)
    then: assert close(y.dequantize(), x.softmax(1))

  - id: dequantize-around
    causes: [quantized-into-float]
    text: >-
      Run that call in float, between a DeQuantStub and a QuantStub of its own. Then prepare,
      calibrate and convert again.
    code: |
      self.to_float = torch.quantization.DeQuantStub()  # in __init__
      self.to_quantized = torch.quantization.QuantStub()
      x = self.to_quantized(failing_call(self.to_float(x)))  # in forward
    fails_on: [current, 1.8.1]
    given: failing_call = torch.exp
    failing: wrapped(Calls(failing_call))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.to_float = torch.quantization.DeQuantStub()
              self.to_quantized = torch.quantization.QuantStub()

          def forward(self, x):
              x = self.to_quantized(failing_call(self.to_float(x)))
              return x
    then: assert close(wrapped(Block())(x), x.exp())

  - id: add-dequantstub
    causes: [missing-dequantstub, quantized-twice]
    text: Dequantize with a DeQuantStub where the float part begins. Then prepare and convert again.
    code: |
      self.dequant = torch.quantization.DeQuantStub()  # in __init__
      x = self.dequant(x)  # in forward, before the failing call
    fails_on: [current, 1.8.1]
    given: |
      layer = nn.Conv2d(2, 2, 1)
      quant = torch.quantization.QuantStub()
    failing: layer(convert(nn.Sequential(quant))(x))
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.quant = quant
              self.dequant = torch.quantization.DeQuantStub()

          def forward(self, x):
              x = self.quant(x)
              x = self.dequant(x)
              return x
    then: assert close(layer(convert(Block())(x)), layer(x))

  - id: convert-the-layer
    causes: [missing-dequantstub]
    when:
      name: &layers ['conv(olution|[123_]).*', linear, matmul, batch_norm, layer_norm, group_norm, '']
      not wording: &not-layers [promote-types, 'quantized-.*']
      not clues: no-counterpart
      not source: &functional '.*(\b(torch|F|functional)\.(addmm|b?mm|matmul|linear|conv\w+|\w+_norm)\(|@).*'
    text: >-
      Or, to quantize the layer, give it a qconfig. convert swaps only PyTorch's own layers, such as
      nn.Linear and nn.Conv2d, and neither their subclasses nor functional calls.
    code: |
      layer.qconfig = torch.quantization.default_qconfig  # before prepare
    fails_on: [current, 1.8.1]
    given: |
      layer = nn.Linear(4, 4)
      layer.qconfig = None
    failing: wrapped(layer)(x)
    then: assert wrapped(layer)(x).shape == x.shape

  - id: use-a-stock-layer
    causes: [missing-dequantstub]
    when:
      - {name: *layers, not wording: *not-layers, clues: no-counterpart, not clues: 'has:Conv1D'}
      - {name: *layers, not wording: *not-layers, source: *functional, not library: transformers}
    text: >-
      This layer has no quantized counterpart, so a qconfig does nothing for it. To quantize it, move
      its weights into one of PyTorch's own layers, such as nn.Linear, nn.Conv2d or nn.LayerNorm.
    code: |
      self.linear = torch.nn.Linear(weight.shape[1], weight.shape[0])  # in __init__
      self.linear.weight, self.linear.bias = weight, bias
      x = self.linear(x)  # in forward, in place of F.linear(x, weight, bias)
    fails_on: [current, 1.8.1]
    given: |
      weight, bias = nn.Parameter(torch.eye(4)), nn.Parameter(torch.ones(4))
      source = "def own(x):\n    return torch.nn.functional.linear(x, weight, bias)\n"
      exec(compiled(source, "own.py"))
    failing: wrapped(Calls(own))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.linear = torch.nn.Linear(weight.shape[1], weight.shape[0])
              self.linear.weight, self.linear.bias = weight, bias

          def forward(self, x):
              x = self.linear(x)
              return x
    then: assert close(wrapped(Block())(x), x + 1)

  - id: run-on-cpu
    causes: [quantized-on-gpu]
    text: Run the converted model on the CPU, with its inputs there too.
    code: |
      model = torch.quantization.convert(prepared.cpu().eval())
      output = model(x.cpu())
    untested: needs a GPU

  - id: cat-in-float
    causes: [quantized-on-gpu]
    when: {name: 'cat.*'}
    text: Or stay on the device, and dequantize, torch.cat, then quantize.
    code: |
      joined = torch.cat([a.dequantize(), b.dequantize()], dim=1)
      out = torch.quantize_per_tensor(joined, scale, zero_point, torch.quint8)
    untested: needs a GPU

  - id: convert-on-cpu
    causes: [convert-on-gpu]
    text: Train on the GPU, move the model to the CPU before convert, and run the result there.
    code: |
      model = model.cpu().eval()
      quantized = torch.quantization.convert(model)
      output = quantized(x.cpu())
    untested: needs a GPU

  - id: add-quantstub
    causes: [missing-quantstub]
    text: >-
      Quantize the input with a QuantStub, one for each float input. Then prepare, calibrate and
      convert again.
    code: |
      self.quant = torch.quantization.QuantStub()  # in __init__
      x = self.quant(x)  # in forward, before the first quantized layer
    fails_on: [current, 1.8.1]
    given: layer = nn.Conv2d(2, 2, 1)
    failing: convert(nn.Sequential(layer))(x)
    fixed: |
      class Block(nn.Module):
          def __init__(self):
              super().__init__()
              self.quant = torch.quantization.QuantStub()
              self.layer = layer

          def forward(self, x):
              x = self.quant(x)
              return self.layer(x)
    then: assert convert(Block())(x).is_quantized

  - id: read-qparams-from-observer
    causes: [qparams-of-float]
    text: Read the scale and zero point from the observer's calculate_qparams().
    code: |
      observer(x)  # after prepare, a module's observer is its activation_post_process
      scale, zero_point = observer.calculate_qparams()
    fails_on: [current, 1.4.0, 1.8.1]
    given: observer = torch.quantization.MinMaxObserver()
    failing: observer(x).q_scale()
    then: assert abs(float(scale) - float(x.max()) / 255) < 1e-6

  - id: dequantize-before-copy
    causes: [quantized-copy]
    text: Dequantize before you move the tensor, or upgrade to torch 1.10 or later.
    code: |
      x = x.dequantize().cpu()
    fails_on: [1.9.0]
    given: original, x = x, q
    failing: x.to("cpu", copy=True)
    then: assert close(x, original)

  - id: quint8-activations
    causes: [wrong-quantized-dtype]
    text: Quantize activations as quint8, and keep qint8 for the weights.
    code: |
      from torch.quantization import MinMaxObserver, QConfig, default_weight_observer
      activation = MinMaxObserver.with_args(dtype=torch.quint8)
      model.qconfig = QConfig(activation, default_weight_observer)
    fails_on: [current, 1.8.1]
    given: |
      torch.backends.quantized.engine = "fbgemm"
      model = nn.Sequential(torch.quantization.QuantStub(), nn.Linear(4, 4))
    failing: nn.quantized.Linear(4, 4)(torch.quantize_per_tensor(x, 0.01, 0, torch.qint8))
    then: |
      torch.quantization.prepare(model, inplace=True)(x)
      assert torch.quantization.convert(model)(x).dtype == torch.quint8

  - id: try-another-engine
    causes: [wrong-quantized-dtype, quantized-call-refused]
    when: {op: .+}
    text: Engines differ in what they take. See which ran it, and select that one before convert.
    language: shell
    code: |
      pytest --probe-matrix --probe-op=$op --probe-key=$key --probe-engine=x86,qnnpack,onednn
    untested: the right engine depends on the operator

  - id: select-engine
    causes: [no-engine]
    text: Select an engine that this build has, before you convert or load the model.
    code: |
      engines = torch.backends.quantized.supported_engines
      torch.backends.quantized.engine = "fbgemm" if "fbgemm" in engines else "qnnpack"
    fails_on: [current, 1.8.1]
    failing: |
      torch.backends.quantized.engine = "none"
      nn.quantized.Linear(4, 4)
    then: assert nn.quantized.Linear(4, 4)(q).is_quantized

  - id: mend-own-code
    causes: *mendable
    when:
      - {library: '', quantized: 'yes', clues: 'has:Module'}
      - {library: '', quantized: 'yes', not clues: check, since: '1.13'}
      - {library: '', quantized: 'yes', not clues: [check, old-release], release: ''}
    text: >-
      Or let probe-matrix mend the float or the converted model. It returns a copy that runs, and reports
      what it changed. With the float model, it also measures the accuracy and the speed.
    code: *mend
    fails_on: [current]
    given: |
      model, calibration = wrapped(Calls(lambda x: (x + x).exp())), [x]
    failing: model(x)
    then: assert close(quantized(x), (x + x).exp())
