# Remedies for layouts, devices and dtypes, best first. causes.yaml describes the fields.

setup: |
  import torch
  from torch import nn

  dense = torch.eye(3)

remedies:
  - id: make-dense
    causes: [no-kernel-for-layout, needs-strided, release-too-old, refused]
    when: [{layout: [sparse, sparse_csr, mkldnn]}, {layout: '', feature: layout}]
    on_copy: true
    text: Make the tensor dense for this call. A dense copy of a large sparse tensor needs memory.
    code: |
      y = failing_call(x.to_dense())
    fails_on: [current, 1.8.1]
    given: |
      x, failing_call = dense.to_sparse(), lambda x: x.cumsum(0)
    failing: failing_call(x)
    then: assert y.equal(dense.cumsum(0))

  - id: unbind-nested
    causes: [no-kernel-for-layout, release-too-old, refused]
    when: {layout: nested}
    text: Make the call on each of the nested tensor's parts, which are dense.
    code: |
      y = torch.nested.as_nested_tensor([failing_call(part) for part in x.unbind()])
    fails_on: [current, 2.1.2]
    given: |
      x, failing_call = torch.nested.nested_tensor([dense, dense[:2]]), lambda x: x.cumsum(-1)
    failing: failing_call(x)
    then: assert y.unbind()[0].equal(dense.cumsum(-1))

  - id: make-sparse
    causes: [needs-sparse]
    text: Convert the tensor to a sparse layout first.
    code: |
      x = x.to_sparse()
    fails_on: [current, 1.8.1]
    given: x = dense
    failing: x._values()
    then: assert x._values().tolist() == [1, 1, 1]

  - id: float32-before-moving
    causes: [device-lacks-float64]
    text: Cast to float32 before the tensor goes to the GPU. If you need float64, stay on the CPU.
    code: |
      x = x.float().to(device)  # for complex numbers: x.cfloat()
    untested: needs an Apple or an Intel GPU

  - id: contiguous-float32
    causes: [library-refuses]
    on_copy: true
    text: Make the call on contiguous float32 tensors. If that fails too, try a smaller batch.
    code: |
      y = failing_call(x.float().contiguous())
    untested: needs a GPU

  - id: cast-the-array
    causes: [unsupported-dtype]
    when: {feature: numpy}
    text: Cast the array in NumPy, before torch sees it.
    code: |
      x = torch.from_numpy(array.astype("float64"))  # for integers: "int64"
    fails_on: [current]
    given: array = dense.numpy().astype("longdouble")
    failing: torch.from_numpy(array)
    then: assert x.equal(dense.double())

  - id: cast-as-asked
    causes: [unsupported-dtype]
    when: {not wants: [float32, '', 'qu?int8', 'float8.*']}
    on_copy: true
    text: The error asks for $wants. Cast the argument that it names, if its values fit that dtype.
    code: |
      y = failing_call(x.to(torch.$wants))
    fails_on: [current, 1.8.1]
    given: |
      x, failing_call = dense, torch.nn.functional.one_hot
    failing: failing_call(x)
    then: assert y[..., 1].equal(dense.long())

  - id: scale-to-float8
    causes: [unsupported-dtype]
    when: {wants: 'float8.*'}
    text: The operator multiplies float8 matrices. Scale each into float8's range, and pass its scale.
    code: |
      scale = x.abs().max().float() / torch.finfo(torch.float8_e4m3fn).max
      x = (x / scale).to(torch.float8_e4m3fn)
    fails_on: [current]
    given: |
      x, scale = 1000 * torch.eye(16), torch.tensor(1.0)
      failing_call = lambda x: torch._scaled_mm(x, x.t(), scale, scale, out_dtype=torch.float32)
    failing: failing_call(x)
    then: assert torch.allclose(failing_call(x), 1e6 * torch.eye(16))

  - id: unpack-4-bit
    causes: [unsupported-dtype]
    when: {dtype: ['u?int[1-7]', 'float4_.*', 'bits.*']}
    text: >-
      This dtype only labels bytes, and cannot be computed with or cast. Work on the bytes, or use
      torchao, which has kernels for such weights.
    code: |
      raw = x.view(torch.uint8)  # where a byte packs two values, they are raw & 15 and raw >> 4
    fails_on: [current]
    given: x = torch.tensor([3, 5], dtype=torch.uint8).view(torch.uint4)
    failing: x.float()
    then: assert raw.float().tolist() == [3, 5]

  - id: widen-unsigned
    causes: [unsupported-dtype]
    when: {dtype: [uint16, uint32, uint64], wants: '', not feature: numpy}
    on_copy: true
    text: Few operators take unsigned types other than uint8. Compute in int64, which is exact below 2**63.
    code: |
      y = failing_call(x.long())
    fails_on: [current]
    given: |
      x, failing_call = dense.to(torch.uint16), lambda x: x + dense.long()
    failing: failing_call(x)
    then: assert y.equal(2 * dense.long())

  - id: cast-to-integer
    causes: [unsupported-dtype]
    when:
      wants: ''
      name: &integer ['bitwise_.*', 'i?(and|or|xor|[lr]shift)', gcd, lcm, bincount, repeat_interleave]
      dtype: ['b?float.*', 'complex.*', bool]
    on_copy: true
    text: This operator takes integers, or for masks, booleans.
    code: |
      y = failing_call(x.long())  # or x.bool()
    fails_on: [current, 1.8.1]
    given: |
      x, failing_call = dense, lambda x: x & x
    failing: failing_call(x)
    then: assert y.equal(dense.long())

  - id: class-indices
    causes: [unsupported-dtype]
    when: {kernel: 'nll_loss.*index'}
    text: The targets of a classification loss are class indices, and must be int64.
    code: |
      loss = criterion(output, target.long())
    untested: needs a GPU

  - id: float32-and-copy-back
    causes: [unsupported-dtype]
    when: {in_place: 'yes', dtype: ['b?float16', 'float8.*'], wants: [float32, ''], not name: *integer}
    text: >-
      The call writes into its argument, and x.float() is a copy. Make the call on that copy and
      write the result back, or make the call before you cast the model.
    code: |
      with torch.no_grad():
          x.copy_(failing_call(x.float()))
    fails_on: [current, 2.1.2]
    given: x, failing_call = nn.Linear(3, 3).bfloat16().weight, nn.init.orthogonal_
    failing: failing_call(x)
    then: assert x.dtype == torch.bfloat16 and torch.allclose(x.float() @ x.float().t(), dense, atol=0.02)

  # An error does not say whether autocast was on, and this code is right either way.
  - id: cast-to-float32
    causes: [unsupported-dtype]
    when:
      - not name: *integer
        dtype: [float16, bfloat16]
        not feature: numpy
        not kernel: 'nll_loss.*index'
        not release: &before_autocast '1\.\d(\..*)?'
        wants: [float32, '']
        in_place: 'no'
      - {dtype: '', wants: float32, not feature: [complex, integer, numpy], not release: *before_autocast, in_place: 'no'}
    text: >-
      Compute in float32, for this call or for the whole model. Turn autocast off around the call,
      since it would cast back. x.float() is a copy, so an in-place call leaves x as it was.
    code: |
      with torch.autocast(x.device.type, enabled=False):
          y = failing_call(x.float())  # for a layer, its weights too: model.float()
    fails_on: [current, 2.1.2]
    given: |
      x, failing_call = 2 * dense.bfloat16(), lambda x: torch.linalg.det(x @ x)
      torch.autocast("cpu").__enter__()
    failing: failing_call(x.float())
    then: assert y == 64 and y.dtype == torch.float32

  - id: cast-to-float
    causes: [unsupported-dtype]
    when:
      - not name: *integer
        not dtype: [float32, float16, bfloat16, 'complex.*', 'u?int[1-7]', 'float4_.*', 'bits.*', '']
        not feature: [complex, numpy]
        not kernel: 'nll_loss.*index'
        wants: [float32, '']
      - {not name: *integer, dtype: '', not feature: [complex, numpy], wants: ''}
      - {dtype: '', wants: float32, feature: integer}
      - {dtype: '', wants: float32, not feature: [complex, numpy], in_place: 'yes'}
      - {not name: *integer, dtype: [float16, bfloat16, ''], wants: [float32, ''], not feature: [complex, numpy], release: *before_autocast}
    on_copy: true
    text: Compute in float32, for this call or for the whole model.
    code: |
      y = failing_call(x.float())  # for a layer, its weights too: model.float()
    fails_on: [current, 1.8.1]
    given: |
      x, failing_call = dense.long(), lambda x: x.softmax(0)
    failing: failing_call(x)
    then: assert y.equal(dense.softmax(0))

  - id: widen-complex
    causes: [unsupported-dtype]
    when: {dtype: complex32}
    on_copy: true
    text: Few operators take complex32. Compute in complex64.
    code: |
      y = failing_call(x.cfloat())
    fails_on: [current]
    given: |
      x, failing_call = dense.chalf(), lambda x: x.exp()
    failing: failing_call(x)
    then: assert y.real.equal(dense.exp())

  - id: order-by-magnitude
    causes: [unsupported-dtype]
    when:
      - {dtype: 'complex.*', name: &ordering ['.*(sort|topk|max|min|median|kthvalue).*', '[lg][te]']}
      - {feature: complex, name: *ordering}
    text: Complex numbers have no order. Compare their magnitudes, or their real parts.
    code: |
      y = x[x.abs().argsort()]  # sorted by magnitude. The largest is x[x.abs().argmax()]
    fails_on: [current, 2.1.2]
    given: x = torch.tensor([2j, 1j])
    failing: x.sort()
    then: assert y.tolist() == [1j, 2j]

  - id: split-complex
    causes: [unsupported-dtype]
    when:
      - {dtype: 'complex.*', not name: *integer, wants: [float32, '']}
      - {feature: complex, not name: *ordering}
    on_copy: true
    text: Make the call on real numbers, if it makes sense for each part alone.
    code: |
      y = torch.complex(failing_call(x.real), failing_call(x.imag))  # or failing_call(x.abs())
    fails_on: [current, 1.8.1]
    given: |
      x, failing_call = torch.complex(dense, dense), lambda x: x.softmax(0)
    failing: failing_call(x)
    then: assert y.real.equal(dense.softmax(0))

  - id: cast-from-float32
    causes: [unsupported-dtype]
    when: {dtype: float32, wants: [float32, ''], not name: *integer, not kernel: 'nll_loss.*index'}
    on_copy: true
    text: Cast the argument to a dtype that the operator takes. Indices and counts are int64.
    code: |
      y = failing_call(x.long())  # or x.half(), for a kernel that is written for half precision
    untested: the right dtype depends on the operator

  - id: mps-fallback
    causes: [no-kernel-for-device, release-too-old]
    when: {device: mps, layout: dense}
    text: Let operators without an MPS kernel run on the CPU. Set this before torch is imported.
    language: shell
    code: |
      PYTORCH_ENABLE_MPS_FALLBACK=1 python your_script.py
    untested: needs an Apple GPU

  - id: xpu-fallback
    causes: [no-kernel-for-device, release-too-old]
    when: {device: xpu, layout: dense}
    text: Let operators without an XPU kernel run on the CPU. Set this before torch is imported.
    language: shell
    code: |
      PYTORCH_ENABLE_XPU_FALLBACK=1 python your_script.py
    untested: needs an Intel GPU

  - id: gather-calls-on-cpu
    causes: [cpu-fallback]
    on_copy: true
    text: >-
      If the call is rare, nothing needs to change. If it is in a loop, move the tensor once and
      make all such calls on the CPU, or use an operator that the device has.
    code: |
      y = failing_call(x.cpu()).to(x.device)
    untested: needs a second device

  - id: call-on-cpu
    causes: [no-kernel-for-device, device-refuses, extension-without-device, release-too-old, unnamed-key]
    when: {not device: [cpu, meta, ''], layout: dense}
    on_copy: true
    text: Make this one call on the CPU.
    code: |
      y = failing_call(x.cpu()).to(x.device)
    untested: needs a second device

  - id: call-on-gpu
    causes: [no-kernel-for-device]
    when: {device: cpu, kernels: CUDA}
    on_copy: true
    text: The operator has a CUDA kernel. Make this call on a GPU.
    code: |
      y = failing_call(x.cuda()).to(x.device)
    untested: needs a GPU

  - id: inspect-arguments
    causes: [no-kernel-for-device, unnamed-key, key-missing, refused]
    when: [{not device: [mps, cuda, xpu], not kernels: CUDA}, {device: [unknown, meta, '']}, {kind: refused}]
    text: See what the call was given, and compare it with the keys that the operator has kernels for.
    code: |
      print(x.device, x.layout, x.dtype, x.is_quantized)
    untested: it finds the fault and does not mend it

  - id: make-constant-on-cpu
    causes: [constant-on-meta]
    text: Say on which device the constant is made, in the line of __init__ that makes it.
    code: |
      rates = torch.arange(4, device="cpu")  # likewise for torch.tensor, linspace and the others
    fails_on: [current]
    given: |
      import transformers

      def pretrained(make_rates):
          class Model(transformers.PreTrainedModel):
              config_class = transformers.PretrainedConfig

              def __init__(self, config):
                  super().__init__(config)
                  self.rates, self.layer = [rate.item() for rate in make_rates()], nn.Linear(2, 2)
                  self.post_init()

          Model(transformers.PretrainedConfig()).save_pretrained("saved")
          return Model.from_pretrained("saved")
    failing: 'pretrained(lambda: torch.arange(4))'
    fixed: |
      def make_rates():
          rates = torch.arange(4, device="cpu")
          return rates
    then: assert pretrained(make_rates).rates == [0, 1, 2, 3]

  - id: load-real-weights
    causes: [meta-value]
    text: >-
      Build the model on a real device, and load its weights, before you compute with it. Do not
      just call to_empty: a state dict lacks non-persistent buffers, such as position ids and rotary
      frequencies, and they would be left as garbage.
    code: |
      model = build_model()  # with no device="meta", device_map or low_cpu_mem_usage
      model.load_state_dict(state_dict)
    fails_on: [current, 1.12.1]
    given: &positions |
      def build_model(device="cpu"):
          model = nn.Linear(3, 3, bias=False, device=device)
          model.register_buffer("positions", torch.arange(1, 4, device=device), persistent=False)
          return model

      model, state_dict = build_model("meta"), {"weight": dense}
    failing: model.weight[0, 0].item()
    then: assert model.weight.equal(dense) and model.positions.tolist() == [1, 2, 3]

  - id: assign-weights
    causes: [meta-value]
    when: {not release: '1\..*|2\.0(\..*)?'}
    text: >-
      Or, if two copies do not fit in memory, keep the Meta model and put the loaded tensors into it.
      Then compute again each buffer that is still on Meta, as the model's __init__ does.
    code: |
      model.load_state_dict(state_dict, assign=True)
      still_empty = [name for name, buffer in model.named_buffers() if buffer.is_meta]
    fails_on: [current]
    given: *positions
    failing: model.weight[0, 0].item()
    then: assert model.weight.equal(dense) and still_empty == ["positions"]

  - id: register-meta-kernel
    causes: [no-meta-kernel]
    when: [{not wording: [no-fake-registered, no-fake-kernel, fake-unsupported]}, {origin: torch}]
    text: Register a Meta kernel, which only builds a result of the right shape and dtype.
    code: |
      library = torch.library.Library("$namespace", "IMPL")  # keep a reference to it
      library.impl("$local_name", lambda x, *rest: torch.empty_like(x), "Meta")  # if shaped like x
    fails_on: [current, 2.1.2]
    given: |
      extension = torch.library.Library("demo", "DEF")
      extension.define("twice(Tensor x) -> Tensor")
      extension.impl("twice", lambda x: x * 2, "CPU")
    failing: torch.ops.demo.twice(dense.to("meta"))
    then: assert torch.ops.demo.twice(dense.to("meta")).shape == (3, 3)
