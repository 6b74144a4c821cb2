# Inputs of a kind that a kernel rejects, although it takes their key and dtype.
# causes.yaml describes the fields.

setup: |
  import torch
  from torch import nn

  dense = torch.arange(6.0).reshape(2, 3)

causes:
  - id: per-channel-input
    when: {feature: per-channel}
    summary: the kernel takes only per-tensor quantization
    text: >-
      The tensor is quantized per channel, as weights usually are, and $operator takes only
      quantized tensors that have one scale and zero point.

  - id: non-contiguous-input
    when: {feature: non-contiguous}
    summary: the kernel takes only contiguous tensors
    text: >-
      An input of $operator is not contiguous in memory, as after expand, transpose or a slice, and
      the kernel takes only contiguous ones.

  - id: uncoalesced-input
    when: {feature: uncoalesced}
    summary: the kernel takes only coalesced sparse tensors
    text: The sparse tensor is uncoalesced, so an index may occur twice, and $operator does not allow that.

  - id: hybrid-input
    when: {feature: hybrid}
    summary: the kernel takes no hybrid sparse tensor
    text: The sparse tensor has dense dimensions too, and $operator supports only sparse ones.

  - id: empty-input
    when: {feature: empty}
    summary: the kernel takes no empty tensor
    text: An input has no elements, and $operator does not support that.

  - id: other-layout
    when: {feature: other-layout}
    summary: the operator is for another layout
    text: The tensor has another layout than $operator is written for, which is $wants.
    upgrade: No. The fault is in the call, not in the release.
    upgrade_helps: false

  - id: weight-scheme
    when: {feature: weight-scheme}
    summary: the layer needs another qconfig
    text: >-
      The model's qconfig asks for a way of quantizing that a layer or an observer does not have. A
      transposed convolution and MinMaxObserver take one scale for a tensor, and an embedding one a row.

  - id: device-too-old
    when: {feature: hardware}
    summary: the GPU or its system is too old for this call
    text: The kernel of $operator needs a newer GPU, or a newer macOS, than this machine has.
    upgrade: Not of torch. The error says which GPU or system the call needs.
    upgrade_helps: false

  - id: engine-limit
    when: {feature: engine}
    summary: the quantized engine does not support this layer
    text: The quantized engine that is selected does not support this layer, or these arguments of it.

  - id: no-batching-rule
    when: {feature: vmap}
    summary: vmap cannot batch this call
    headline: vmap has no batching rule for $operator
    text: >-
      torch.vmap, which jacrev and per-sample gradients use too, has no rule for $operator. If this
      is a warning, vmap made the call in a loop, and the result is right.

  - id: no-attention-kernel
    when: {feature: attention}
    summary: no allowed attention kernel takes these inputs
    text: >-
      The code allows only some of the attention kernels, and none of those takes this device, dtype,
      mask or head size. The warnings above the error say why.

  - id: not-functional
    when: {feature: in-place}
    summary: an in-place call cannot be traced
    text: >-
      torch.compile, torch.export and lazy devices replace each in-place or out= call by one that
      returns a new tensor, and cannot do so for $operator.

  - id: wrong-result
    when: {kind: wrong-result}
    summary: the kernel returns a wrong result
    text: The call returns, but on this input its result differs from a reference. That is a bug in the kernel.

remedies:
  - id: coalesce-first
    causes: [uncoalesced-input]
    on_copy: true
    text: Coalesce the tensor, which adds up the values of an index that occurs twice.
    code: |
      y = failing_call(x.coalesce())
    fails_on: [current, 1.8.1]
    given: |
      x, failing_call = torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (2,)), lambda x: x.values()
    failing: failing_call(x)
    then: assert y.tolist() == [3]

  - id: all-dimensions-sparse
    causes: [hybrid-input]
    on_copy: true
    text: Make every dimension sparse. The dense copy on the way needs memory.
    code: |
      y = failing_call(x.to_dense().to_sparse())
    fails_on: [current, 1.8.1]
    given: x, failing_call = dense.to_sparse(1), torch.t
    failing: failing_call(x)
    then: assert y.to_dense().equal(dense.t())

  - id: skip-empty
    causes: [empty-input]
    text: Leave the call out when there is nothing to compute.
    code: |
      y = failing_call(x) if x.numel() else x
    untested: the right result for no elements depends on the call

  - id: convert-to-sparse-layout
    causes: [other-layout]
    when: {wants: [sparse_coo, sparse_csr, sparse_csc]}
    on_copy: true
    text: Convert the tensor first.
    code: |
      y = failing_call(x.to_sparse(layout=torch.$wants))
    fails_on: [current]
    given: |
      x, failing_call = dense, lambda x: x.crow_indices()
    failing: failing_call(x)
    then: assert y.tolist() == [0, 2, 5]

  - id: convert-to-other-layout
    causes: [other-layout]
    when: {not wants: [sparse_coo, sparse_csr, sparse_csc]}
    text: Give every tensor of the call that layout, or make them all dense.
    code: |
      x = x.to_mkldnn()  # or x.to_sparse_bsr(blocksize), or torch.nested.as_nested_tensor(parts)
    untested: the right conversion depends on the layout

  - id: per-channel-observer
    causes: [weight-scheme]
    when: {wording: per-tensor-observer}
    text: Use the observer that keeps a range for each channel.
    code: |
      observer = torch.quantization.PerChannelMinMaxObserver(qscheme=torch.per_channel_symmetric)
    fails_on: [current]
    failing: torch.quantization.MinMaxObserver(qscheme=torch.per_channel_symmetric)
    then: |
      observer(dense)
      assert observer.calculate_qparams()[0].shape == (2,)

  - id: qconfig-for-the-layer
    causes: [weight-scheme]
    when: {not wording: per-tensor-observer}
    text: Give those layers a qconfig of their own, before prepare.
    code: |
      for layer in model.modules():
          if isinstance(layer, (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)):
              layer.qconfig = torch.quantization.default_qconfig
          elif isinstance(layer, (nn.Embedding, nn.EmbeddingBag)):
              layer.qconfig = torch.quantization.float_qparams_weight_only_qconfig
    fails_on: [current]
    given: |
      model = nn.Sequential(nn.Embedding(4, 4), nn.ConvTranspose2d(1, 1, 1)).eval()
      model.qconfig = torch.quantization.get_default_qconfig("fbgemm")
    failing: torch.quantization.prepare(model)
    then: |
      converted = torch.quantization.convert(torch.quantization.prepare(model))
      assert all(layer.weight().is_quantized for layer in converted)

  - id: avoid-the-kernel
    causes: [device-too-old]
    on_copy: true
    text: Turn off the option that selects this kernel, such as float8 or flash attention, or use the CPU.
    code: |
      y = failing_call(x.float().cpu()).to(x.device)
    untested: needs an old GPU

  - id: other-engine-or-float
    causes: [engine-limit]
    text: Select another engine before convert, or leave the layer in float, between two stubs.
    code: |
      torch.backends.quantized.engine = "qnnpack"  # see torch.backends.quantized.supported_engines
      layer.qconfig = None  # or this, before prepare
    untested: which engine takes it depends on the layer and the machine

  - id: loop-over-batch
    causes: [no-batching-rule, vmap-reads-value, vmap-dynamic-shape, transform-has-no-memory]
    text: Make the call in a loop, in place of vmap.
    code: |
      y = torch.stack([failing_call(row) for row in x])
    fails_on: [current, 2.1.2]
    given: |
      x, failing_call = dense, lambda row: row * row.equal(row)
    failing: torch.vmap(failing_call)(x)
    then: assert y.equal(dense)

  - id: allow-math-attention
    causes: [no-attention-kernel]
    text: Allow the plain implementation too, which takes every input.
    code: |
      from torch.nn.attention import SDPBackend, sdpa_kernel

      with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
          y = failing_call(x)
    fails_on: [current]
    given: |
      x, failing_call = dense, lambda x: nn.functional.scaled_dot_product_attention(x, x, x)
    failing: |
      with nn.attention.sdpa_kernel(nn.attention.SDPBackend.FLASH_ATTENTION):
          failing_call(x)
    then: assert y.shape == x.shape

  - id: return-new-tensor
    causes: [not-functional]
    text: Call the form that returns a new tensor, and assign its result.
    code: |
      y = y + x  # in place of y += x, y.add_(x) or torch.add(y, x, out=y)
    fails_on: [current]
    given: y = torch.ones(3)
    failing: torch.func.functionalize(y.add_)(dense[1])
    fixed: |
      def fixed(y, x):
          y = y + x
          return y
    then: assert torch.func.functionalize(fixed)(y, dense[1]).tolist() == [4, 5, 6]

  - id: compute-as-the-reference
    causes: [wrong-result]
    on_copy: true
    text: Make the call on a dense float tensor on the CPU, and compare. Then report the bug to PyTorch.
    code: |
      y = failing_call(x.to_dense().cpu().double())  # for a quantized tensor: x.dequantize()
    untested: each wrong result is a bug of its own

  - id: dequantize-input
    causes: [per-channel-input]
    on_copy: true
    text: Make the call in float. If the tensor is a weight, you can do so before you quantize it.
    code: |
      y = failing_call(x.dequantize())
    fails_on: [current, 1.8.1]
    given: |
      x = torch.quantize_per_channel(dense, torch.ones(2), torch.zeros(2).long(), 0, torch.quint8)
      failing_call = torch.t
    failing: failing_call(x)
    then: assert y.equal(dense.t())

  - id: make-contiguous
    causes: [non-contiguous-input]
    on_copy: true
    text: Pass a contiguous copy. For an embedding, it is the indices that need one.
    code: |
      y = failing_call(x.contiguous())
    fails_on: [current]
    given: |
      layer = nn.Embedding.from_pretrained(dense)
      layer.qconfig = torch.ao.quantization.float_qparams_weight_only_qconfig
      x, failing_call = torch.arange(2).expand(4, 2), torch.ao.nn.quantized.Embedding.from_float(layer)
    failing: failing_call(x)
    then: assert torch.allclose(y, layer(x), atol=0.1)
