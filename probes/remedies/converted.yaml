# Code that reads what convert took from a layer, and other ways to quantize a whole model. The
# files are read in the order of their names, so these remedies come before the edits of one line.
# causes.yaml describes the fields.

setup: |
  import linecache
  import torch
  import torch.nn.functional as F
  from torch import nn

  x = torch.rand(2, 3, 8)

  def wrapped(model):
      model = torch.quantization.QuantWrapper(model).eval()
      model.qconfig = torch.quantization.default_qconfig
      model = torch.quantization.prepare(model)
      model(x)
      return torch.quantization.convert(model)

  def installed(source, file):  # Defines classes as if a library had them.
      file = "site-packages/" + file
      linecache.cache[file] = (len(source), None, source.splitlines(True), file)
      exec(compile(source, file, "exec"), globals())

  installed('''
  class Attention(nn.Module):
      def __init__(self):
          super().__init__()
          self.query, self.lm_head = nn.Linear(8, 8), nn.Linear(8, 8)

      def forward(self, x):
          return self.lm_head(x + self.query(x))

  class Conv1D(nn.Module):
      def __init__(self):
          super().__init__()
          self.weight, self.bias = nn.Parameter(torch.rand(8, 4)), nn.Parameter(torch.rand(4))

      def forward(self, x):
          return torch.addmm(self.bias, x.view(-1, 8), self.weight).view(2, 3, 4)
  ''', "transformers/models.py")

  class Projection(nn.Module):
      def __init__(self):
          super().__init__()
          self.layer = nn.Linear(8, 8)

      def forward(self, x):
          return F.linear(x, self.layer.weight, self.layer.bias)

  def encoder():
      return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()

  def close(a, b):
      return (a - b).abs().max() < 0.15

causes:
  - id: weight-is-method
    when: {kind: converted-layer, wording: weight-is-method}
    summary: code reads the weight of a quantized layer
    text: >-
      The code reads a layer's weight or bias as a tensor, in place of calling the layer. Once convert
      or quantize_dynamic has packed the layer, those two are methods.
    upgrade: No. They are methods in every release.
    upgrade_helps: false

  - id: fast-path-reads-weights
    when: {kind: converted-layer}
    summary: nn.TransformerEncoder looks for float weights
    text: >-
      In eval mode, nn.TransformerEncoder and its layers inspect their float weights, to choose a fused
      fast path. Quantized layers no longer have those weights.
    upgrade: No. The fast path has to be switched off.
    upgrade_helps: false

remedies:
  - id: fast-path-flags
    causes: [fast-path-reads-weights]
    when: {wording: fast-path-method}
    text: Switch the fast path off in the quantized model.
    code: |
      for part in quantized.modules():  # each of these flags is a condition of the fast path
          if isinstance(part, (torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer)):
              part.activation_relu_or_gelu = part.enable_nested_tensor = part.use_nested_tensor = False
    fails_on: [current, 2.1.2]
    given: |
      model = encoder()
      quantized = torch.quantization.quantize_dynamic(model, {nn.Linear})
    failing: quantized(x)
    then: assert close(quantized(x), model(x))

  - id: conv1d-to-linear
    causes: &static [quantized-arithmetic, quantized-into-float, missing-dequantstub, missing-quantstub, non-contiguous-input]
    when:
      - {clues: 'has:Conv1D', library: transformers, quantized: 'yes'}
      - {source: &conv1d '.*torch\.addmm\(self\.bias.*', library: transformers}
    text: >-
      The Conv1D of GPT-2 is a linear layer with no quantized counterpart, so every kind of quantization
      skips it. Replace it in the float model, then quantize dynamically, which needs no stubs and no
      calibration. Leave lm_head in float: quantizing it ruins the predictions.
    code: |
      from torch.quantization import per_channel_dynamic_qconfig, quantize_dynamic
      layers = {}
      for path, parent in list(model.named_modules()):
          for name, layer in parent.named_children():
              if type(layer).__name__ == "Conv1D":
                  linear = torch.nn.Linear(*layer.weight.shape)
                  linear.weight.data, linear.bias = layer.weight.t().contiguous(), layer.bias
                  setattr(parent, name, linear)
                  layers[f"{path}.{name}".lstrip(".")] = per_channel_dynamic_qconfig
      quantized = quantize_dynamic(model.eval(), layers)
    fails_on: [current, 2.1.2]
    given: |
      model = nn.Sequential(Conv1D())
      expected = model(x)
    failing: wrapped(model)(x)
    then: assert close(quantized(x), expected) and quantized[0].weight().is_quantized

  - id: dynamic-quantization
    causes: *static
    when:
      - {quantized: 'yes', clues: transformer, not clues: [reads-weights, 'has:Conv1D', 'has:TransformerEncoderLayer']}
      - {quantized: 'yes', library: transformers, not clues: check, not source: *conv1d}
      - {quantized: 'yes', name: '.*attention.*', not clues: check}
    text: >-
      Quantize the float model dynamically. That needs no stubs, calibration or edits, and a transformer
      keeps its accuracy, which it usually loses with prepare and convert.
    code: |
      from torch.quantization import per_channel_dynamic_qconfig, quantize_dynamic
      names = [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]
      layers = {name: per_channel_dynamic_qconfig for name in names if "lm_head" not in name}
      quantized = quantize_dynamic(model.eval(), layers)  # a quantized lm_head ruins predictions
    fails_on: [current, 1.8.1, 2.1.2]
    given: model = Attention()
    failing: wrapped(model)(x)
    then: |
      assert close(quantized(x), model(x)) and quantized.query.weight().is_quantized
      assert type(quantized.lm_head) is nn.Linear

  - id: dynamic-encoder
    causes: [quantized-arithmetic, quantized-into-float, missing-dequantstub, missing-quantstub, non-contiguous-input, fast-path-reads-weights]
    when:
      - {wording: attention-without-weights, not clues: reads-weights}
      - {quantized: 'yes', clues: 'has:TransformerEncoderLayer', not clues: reads-weights, not wording: fast-path-method}
    text: >-
      Quantize the float model dynamically, with the encoder's fast path off. That needs no stubs or
      calibration, and a transformer keeps its accuracy, which it usually loses with prepare and convert.
    code: |
      quantized = torch.quantization.quantize_dynamic(model.eval(), {torch.nn.Linear})
      for part in quantized.modules():  # each of these flags is a condition of the fast path
          if isinstance(part, (torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer)):
              part.activation_relu_or_gelu = part.enable_nested_tensor = part.use_nested_tensor = False
    fails_on: [current]
    fixed_on: [current, 2.1.2]
    given: model, padding = encoder(), torch.zeros(2, 3, dtype=torch.bool)
    failing: wrapped(model)(x)
    then: |
      assert close(quantized(x), model(x)) and quantized.layers[0].linear1.weight().is_quantized
      assert close(quantized(x, src_key_padding_mask=padding), model(x))

  - id: torchao-weights
    causes: [quantized-arithmetic, quantized-into-float, missing-dequantstub, missing-quantstub, non-contiguous-input, fast-path-reads-weights, weight-is-method]
    when:
      - {quantized: 'yes', since: '2.8', clues: [transformer, reads-weights]}
      - {quantized: 'yes', since: '2.8', library: transformers, not clues: check}
      - {quantized: 'yes', release: '', library: transformers, not clues: [check, old-release]}
      - {kind: converted-layer, since: '2.8'}
      - {kind: converted-layer, release: '', not clues: old-release}
    text: >-
      Quantize the float model with torchao (pip install torchao), the successor of torch.ao.quantization,
      which is deprecated from torch 2.8. Weights stay tensors, and no stubs are needed. This config
      makes the model smaller. Int8DynamicActivationInt8WeightConfig also computes in int8, as
      quantize_dynamic does, but is slow without torch.compile.
    code: |
      from torchao.quantization import Int8WeightOnlyConfig, quantize_
      quantize_(model.eval(), Int8WeightOnlyConfig())  # in place
    fails_on: [current]
    given: |
      model = Projection()
      expected = model(x)
    failing: wrapped(model)(x)
    then: assert close(model(x), expected) and type(model.layer.weight) is not nn.Parameter

  - id: fast-path-off
    causes: [fast-path-reads-weights]
    when: {wording: attention-without-weights}
    text: Or keep this model, and switch the fast path off before you call it.
    code: |
      torch.backends.mha.set_fastpath_enabled(False)
    fails_on: [current]
    given: quantized = wrapped(encoder())
    failing: quantized(x)
    then: |
      try:
          quantized(x)
      except NotImplementedError as error:  # The layer's residual addition, which comes later.
          assert "aten::add" in str(error)

  - id: keep-layer-in-float
    causes: [weight-is-method]
    text: >-
      Leave the layer whose weight is read in float, with a DeQuantStub before the code that reads it.
      For quantize_dynamic, map its name to None in the dict of layers.
    code: |
      layer.qconfig = None  # before prepare
    fails_on: [current, 1.8.1]
    given: |
      model = Projection()
      layer = model.layer
    failing: wrapped(model)(x)
    then: assert wrapped(model).module(x).equal(model(x))

  - id: call-the-layer
    causes: [weight-is-method]
    when: {library: ''}
    text: Or call the layer itself. Where you do need the tensor, use layer.weight().dequantize().
    code: |
      x = self.layer(x)  # in place of F.linear(x, self.layer.weight, self.layer.bias)
    fails_on: [current, 1.8.1]
    failing: wrapped(Projection())(x)
    fixed: |
      class Calling(Projection):
          def forward(self, x):
              x = self.layer(x)
              return x

      model = Calling()
    then: assert close(wrapped(model)(x), model(x))
