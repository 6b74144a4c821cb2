# Tensor subclasses, which implement each operator themselves. causes.yaml has the fields.

setup: |
  import torch
  from torch import nn

  dense = torch.arange(16.0).reshape(4, 4)


  def sharded(tensor):
      from torch.distributed.device_mesh import init_device_mesh
      from torch.distributed.tensor import Shard, distribute_tensor
      from torch.testing._internal.distributed.fake_pg import FakeStore

      torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
      return distribute_tensor(tensor, init_device_mesh("cpu", (1,)), [Shard(0)])

causes:
  - id: fsdp-hooks-bypassed
    when:
      - {feature: mixed-subclass, clues: generate}
      - {feature: mixed-subclass, name: [embedding, linear, matmul, convolution, layer_norm, rms_norm]}
    also: {feature: mixed-subclass, not name: ['foreach_.*', 'fused_.*', copy], not clues: check}
    summary: a sharded weight was used without FSDP's hooks
    headline: $operator was given a DTensor and a plain tensor
    text: >-
      Most likely a weight that is still sharded met a plain input. FSDP2 gathers a module's weights in hooks,
      which run only when the module is called. Another method, such as generate(), bypasses them.
    tell_apart: the model went through fully_shard, and you call a method of it other than forward
    upgrade: No. Every release gathers the weights only in its hooks.
    upgrade_helps: false

  - id: mixed-dtensor
    when: {feature: mixed-subclass}
    also: {feature: mixed-subclass, not clues: generate}
    headline: $operator was given a DTensor and a plain tensor
    tell_apart: you use tensor parallelism or DTensors directly, or only some parameters are sharded
    summary: a DTensor and a plain tensor met in one call
    text: >-
      $operator was given both a DTensor and a plain tensor. DTensor cannot tell how the plain one
      is spread over the ranks, so it supports no such call.
    upgrade: No. Every release asks for DTensors throughout a call.
    upgrade_helps: false

  - id: torchao-lacks-operator
    when: [{layout: torchao}, {wording: torchao-code}]
    summary: torchao's tensor does not implement this call
    text: >-
      torchao has put a tensor subclass in place of a weight. That class implements only the few
      operators that its layer needs, such as linear, and not this call of $operator.
    upgrade: Possibly, but of torchao. Its releases add operators to these classes, and those of torch do not.

  - id: jagged-lacks-operator
    when: {layout: jagged}
    summary: jagged tensors do not implement this call
    text: >-
      A jagged nested tensor implements only some operators, and some of them not along the batch or
      the ragged dimension. This call of $operator is not among them.

  - id: masked-lacks-operator
    when: {layout: masked}
    summary: MaskedTensor does not implement this call
    text: MaskedTensor is a prototype that implements only some operators, and not this call of $operator.

  - id: dtensor-lacks-operator
    when: {layout: dtensor}
    summary: DTensor cannot shard this call
    text: >-
      DTensor has no rule for how to shard this call of $operator. Tensor parallelism and FSDP2 turn
      a model's parameters into DTensors.

  - id: subclass-lacks-operator
    when: {layout: subclass}
    summary: a tensor subclass does not implement this call
    text: >-
      The call was given a tensor subclass that does not implement $operator. Quantized weights,
      DTensors and the fake tensors of torch.compile are such subclasses; `type(x)` shows which.
    upgrade: Possibly, but of the package that defines the class. A newer one may have the operator.

remedies:
  - id: dequantize-subclass
    causes: [torchao-lacks-operator]
    when: {not key: 'torchao\.(NF4|Float8Training)Tensor', library: ''}
    on_copy: true
    text: Make the call on a float copy of the weight.
    code: |
      y = failing_call(weight.dequantize())
    fails_on: [current]
    given: &int8 |
      from torchao.quantization import Int8WeightOnlyConfig, quantize_

      def made():
          model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
          model[0].weight.data = dense.clone()
          return model

      quantized, model, config = made(), made(), Int8WeightOnlyConfig()
      quantize_(quantized, config)
      weight, failing_call = quantized[0].weight, torch.sum
    failing: failing_call(weight)
    then: assert abs(y - dense.sum()) < 1

  - id: restore-nf4
    causes: [torchao-lacks-operator]
    when: {key: 'torchao\.NF4Tensor'}
    on_copy: true
    text: Make the call on a float copy of the weight.
    code: |
      y = failing_call(weight.get_original_weight())
    fails_on: [current]
    given: |
      from torchao.quantization import to_nf4

      weight, failing_call = to_nf4(torch.linspace(0, 1, 256).reshape(16, 16), 16, 4), torch.mean
    failing: failing_call(weight)
    then: assert abs(y - 0.5) < 0.05

  - id: restore-float8
    causes: [torchao-lacks-operator]
    when: {key: 'torchao\.Float8TrainingTensor'}
    on_copy: true
    text: Make the call on the tensor in its original precision.
    code: |
      y = failing_call(x.to_original_precision())
    fails_on: [current]
    given: |
      from torchao.float8.float8_training_tensor import hp_tensor_and_scale_to_float8

      x = hp_tensor_and_scale_to_float8(dense, torch.tensor(1.0), torch.float8_e4m3fn)
      failing_call = torch.exp
    failing: failing_call(x)
    then: assert y.equal(dense.exp())

  - id: leave-layer-in-float
    causes: [torchao-lacks-operator]
    when: {not key: 'torchao\.(NF4|Float8Training)Tensor'}
    text: >-
      If you cannot change the call, leave the layer whose weight it reads unquantized. Load, tie
      and edit weights before quantize_, not after.
    code: |
      quantize_(model, config, filter_fn=lambda m, name: isinstance(m, nn.Linear) and name != skipped)
    fails_on: [current]
    given: *int8
    failing: failing_call(weight)
    fixed: |
      skipped = "0"
      quantize_(model, config, filter_fn=lambda m, name: isinstance(m, nn.Linear) and name != skipped)
    then: assert failing_call(model[0].weight) == dense.sum() and type(model[1].weight) is type(weight)

  - id: upgrade-torchao
    causes: [torchao-lacks-operator]
    first: [{recorded: runs}, {key: 'torchao\.(AffineQuantized|LinearActivationQuantized)Tensor'}]
    text: >-
      A newer torchao may implement this call, or quantize to another class that does. Each torchao
      is built for certain releases of torch, so upgrade both, and quantize again.
    language: shell
    code: |
      pip install --upgrade torch torchao
    untested: needs an older torchao

  - id: unbind-jagged
    causes: [jagged-lacks-operator]
    text: >-
      Make the call on each part, which is a plain tensor. A part has no batch dimension, so count
      dimensions from the end.
    code: |
      y = torch.nested.as_nested_tensor([failing_call(t) for t in x.unbind()], layout=torch.jagged)
    fails_on: [current]
    given: |
      x = torch.nested.nested_tensor([dense, dense[:2]], layout=torch.jagged)
      failing_call = lambda x: x.cumsum(-2)
    failing: failing_call(x)
    then: assert y.unbind()[1].equal(dense[:2].cumsum(0))

  - id: fill-masked
    causes: [masked-lacks-operator]
    on_copy: true
    text: >-
      Fill the masked places with a value that does not change the result, such as 0 for a sum, and
      make the call on that plain tensor.
    code: |
      y = failing_call(x.to_tensor(0))  # x.get_mask() is the mask
    fails_on: [current, 2.1.2]
    given: |
      from torch.masked import masked_tensor

      x, failing_call = masked_tensor(dense, dense > 3), lambda x: x.cumsum(0)
    failing: failing_call(x)
    then: assert y.equal((dense * (dense > 3)).cumsum(0))

  - id: step-without-foreach
    causes: [dtensor-lacks-operator, mixed-dtensor]
    when: {name: ['foreach_.*', 'fused_.*']}
    text: The call handles many parameters at once. Have the optimizer, or clip_grad_norm_, take one at a time.
    code: |
      optimizer = torch.optim.AdamW(model.parameters(), foreach=False, fused=False)
    untested: needs an earlier release, or a model that is partly sharded

  - id: gather-dtensor
    causes: [dtensor-lacks-operator]
    on_copy: true
    text: >-
      Gather the whole tensor and make the call on that. Every rank must run this line, and needs
      the memory for it.
    code: |
      y = failing_call(x.full_tensor())  # or x.to_local(), if each rank can work on its own shard
    fails_on: [current]
    given: |
      x, failing_call = sharded(dense), torch.pdist
    failing: failing_call(x)
    then: assert y.equal(torch.pdist(dense))

  - id: register-fsdp-method
    causes: [fsdp-hooks-bypassed]
    text: Register the method once, after fully_shard, so that the hooks run around it too.
    code: |
      from torch.distributed.fsdp import register_fsdp_forward_method

      register_fsdp_forward_method(model, "generate")  # or the method that you call
    fails_on: [current]
    given: |
      from torch.distributed.fsdp import fully_shard

      class Decoder(nn.Module):
          def __init__(self):
              super().__init__()
              self.embed = nn.Embedding.from_pretrained(dense, freeze=False)

          def generate(self, tokens):
              return self.embed(tokens)

      model, tokens = fully_shard(Decoder(), mesh=sharded(dense).device_mesh), torch.tensor([1, 2])
    failing: model.generate(tokens)
    then: assert model.generate(tokens).equal(dense[1:3])

  - id: replicate-plain-tensor
    causes: [mixed-dtensor]
    when: {not name: ['foreach_.*', 'fused_.*']}
    text: If the plain tensor is the same on every rank, make it a replicated DTensor.
    code: |
      from torch.distributed.tensor import DTensor

      plain = DTensor.from_local(plain, x.device_mesh)  # x is the DTensor
    fails_on: [current]
    given: x, plain = sharded(dense), dense
    failing: x + plain
    then: assert (x + plain).full_tensor().equal(2 * dense)

  - id: unwrap-subclass
    causes: [subclass-lacks-operator]
    on_copy: true
    text: >-
      Make the call on a plain tensor, or add the operator to the class's __torch_dispatch__ or
      __torch_function__. Each class has its own way back to a plain tensor.
    code: |
      y = failing_call(x.dequantize())  # a quantized weight. For a DTensor: x.full_tensor()
    fails_on: [current]
    given: *int8
    failing: weight.tolist()
    fixed: |
      x, failing_call = weight, lambda x: x.tolist()
      y = failing_call(x.dequantize())
    then: assert abs(y[3][3] - 15) < 0.1
