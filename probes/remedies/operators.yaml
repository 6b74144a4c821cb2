# The function that people know, for an operator that only PyTorch calls by its own name.
# Names are compared without their namespace, overload, and leading and trailing underscores.
public_names:
  addmm: linear
  thnn_conv2d_forward: conv2d
  slow_conv2d_forward: conv2d
  slow_conv3d_forward: conv3d
  slow_conv_dilated2d: conv2d
  slow_conv_dilated3d: conv3d
  slow_conv_transpose2d: conv_transpose2d
  slow_conv_transpose3d: conv_transpose3d
  thnn_conv_depthwise2d_forward: conv2d
  mkldnn_convolution: convolution
  cudnn_convolution: convolution
  nnpack_spatial_convolution: convolution
  native_batch_norm: batch_norm
  native_batch_norm_legit_no_training: batch_norm
  native_layer_norm: layer_norm
  native_group_norm: group_norm
  prelu_kernel: prelu
  mm: matmul
  bmm: matmul
  concat: cat
  concatenate: cat
  multiply: mul

# Any other namespace is an extension's.
own_namespaces: [aten, quantized, _quantized, prim, prims, onednn, mkl, mkldnn, sparse, c10d]

# Keys that do not say on which device the tensor is.
unnamed_keys: [UNKNOWN_TENSOR_TYPE_ID, Undefined, AutogradOther]

# The `layout` of the keys that stand for a tensor subclass, by the key's name up to the first dot.
subclass_layouts: {torchao: torchao, Jagged: jagged, MaskedTensor: masked, DTensor: dtensor}

# What a C++ kernel's name has after the name of its operator.
kernel_suffix: '(_(cpu|cuda|mps|xpu|impl|kernel|out|frame|template|lastdim)|_)+$'

# How the failing line looks, for the operations that FloatFunctional replaces.
examples:
  add: '`out += identity` or `a + b`'
  mul: '`a * b`'
  cat: '`torch.cat([a, b])`'
  empty_strided: '`q * 2` or `q + 1`'
  other: '`a + b` or `a * b`'

# Python syntax that reaches an inner operator. A probe calls operators, so the record cannot know.
reached_by:
  aten::empty_strided: ['q * 2', 'q + 1', 'q / 2']
  aten::add.out: ['a + b', 'a += b']
  aten::mul.out: ['a * b', 'a *= b']
  aten::sub.out: ['a - b', 'a -= b']
  aten::div.out: ['a / b', 'a /= b']
  aten::mm.out: ['a @ b', nn.Linear without bias]
  aten::addmm.out: [nn.Linear]
  aten::addmm: [nn.Linear]
  aten::_slow_conv2d_forward: [nn.Conv2d]
  aten::thnn_conv2d_forward: [nn.Conv2d]
  aten::native_batch_norm: [nn.BatchNorm2d]
  aten::_local_scalar_dense: [x.item(), float(x), 'if x:']

# Added to a remedy that is marked `on_copy`, if the failing call writes into its argument.
in_place_warning: Your call works in place, and would change only the copy, so go on with y in place of x.

# For an error with one of these features, the transform under which the record is asked.
recorded_under:
  script-operator: onnx
  script-arguments: onnx
  script-complex: onnx
  script-shape: onnx
  onnx-operator: onnx
  onnx-translation: onnx
  dynamo-export: onnx
  not-core: core-aten
  lowering: compile
  vmap: vmap
  forward-mode: forward-ad
  double-backward: double-backward

# The recorded Python call of an operator, where its name does not tell. Names are compared without
# their namespace, overload, leading underscores, and a last word `forward` or `backward`.
python_calls:
  upsample_bilinear2d_aa: torch.nn.functional.interpolate(antialias)
  upsample_bilinear2d: torch.nn.functional.interpolate(bilinear)
  upsample_bicubic2d: torch.nn.functional.interpolate(bicubic)
  upsample_linear1d: torch.nn.functional.interpolate(linear)
  upsample_trilinear3d: torch.nn.functional.interpolate(trilinear)
  upsample_nearest_exact2d: torch.nn.functional.interpolate(nearest-exact)
  grid_sampler: torch.nn.functional.grid_sample
  grid_sampler_2d: torch.nn.functional.grid_sample
  linalg_solve_ex: torch.linalg.solve
  linalg_det: torch.linalg.det
  fft_r2c: torch.fft.rfft
  fft_c2r: torch.fft.irfft
  fft_c2c: torch.fft.fft
  unique2: torch.unique
  scaled_dot_product_flash_attention_for_cpu: torch.nn.functional.scaled_dot_product_attention
  gru: torch.nn.GRU
  lstm: torch.nn.LSTM

notes:
  - when: {clues: guessed-name}
    text: The name $operator was joined from two lines. If the second is no part of it, remove that line.
  - when: {key: QuantizedCPU}
    text: 'To list what does run: probe-matrix show --key QuantizedCPU --status ok'
  - when:
      - {quantized: 'yes', since: '2.13'}
      - {quantized: 'yes', release: '', not clues: old-release}
    text: Quantized dtypes are deprecated from torch 2.13; for new work, use torchao.
