# Where PyTorch lets an accelerator's result differ from the CPU's. Each rule frees only that part.

# The index may be that of any equal element. results.yaml has the overloads without names.
- ops: [median.names_dim, nanmedian.names_dim]
  checks: {accelerator: true, defined_by: indices}
# Without `stable`, equal elements may come in any order. The CPU's sort is always stable.
- ops: [sort, argsort]
  checks: {accelerator: true, fixed: stable}

# With the recipe's strides, a larger view overlaps itself, and any thread may write last.
- ops: as_strided_scatter
  checks: {accelerator: true, keep_shape: true}

# The CPU returns the inverse and the counts even when they were not asked for.
- ops: [unique_dim, unique_dim_consecutive]
  checks: {accelerator: true, results: 0}
# CUDA's only driver, gels, does not compute the rank, and gives residuals where the CPU's does not.
- ops: linalg_lstsq
  checks: {accelerator: true, results: [0, 3], fixed: driver}

# C++ does not define the cast of a float that the integer cannot hold. CUDA saturates.
- ops: [_cast_Byte, _cast_Char, _cast_Short, _cast_Int, _cast_Long,
        Tensor.byte, Tensor.char, Tensor.short, Tensor.int, Tensor.long]
  checks: &cast
    accelerator: true
    dtypes: [float64, float32, float16, bfloat16, complex64, complex128]
    skip: {extremes: "a float that does not fit into the integer has no defined result"}
# These make the same cast, and the CPU then takes infinity for the smallest value.
- ops: [fake_quantize_per_channel_affine, fake_quantize_per_channel_affine_cachemask,
        _fake_quantize_learnable_per_channel_affine,
        _fake_quantize_learnable_per_channel_affine_backward,
        _fake_quantize_learnable_per_tensor_affine_backward]
  checks: *cast

# CUDA returns these statistics in the dtype in which it accumulates them.
- ops: native_layer_norm
  checks: {accelerator: true, dtypes: &half [float16, bfloat16], statistics: [1, 2]}
- ops: batch_norm_update_stats
  checks: {accelerator: true, dtypes: *half, statistics: [0, 1]}

# cuDNN keeps what the backward pass needs only in training mode, and refuses it otherwise.
- ops: [lstm, gru, rnn_relu, rnn_tanh, nn.LSTM, nn.GRU, nn.RNN]
  checks: {accelerator: true, trains: true}

# In half precision, cuFFT takes only sizes that are powers of two, as PyTorch documents.
- ops: ["fft_*fft", "fft_*fft2", "fft_*fftn", "_fft_*"]
  checks: {accelerator: true, dtypes: [float16, complex32], keep_shape: true}

# CUDA pads nested sequences to a multiple of 8 positions, for its tensor cores.
- ops: _native_multi_head_attention  # The second result holds the padded attention weights.
  checks: {accelerator: true, keys: Nested, results: 0}
- ops: _transform_bias_rescale_qkv
  checks:
    accelerator: true
    keys: Nested
    skip: {all: the result is padded to a length that each kernel chooses}
