# Operators that cannot take dense float tensors, each with the operator that is its reference.

# Quantized arithmetic.
- ops: [quantized::add, quantized::add_out, quantized::add_scalar, quantized::add_scalar_out]
  checks: {reference: &add {call: add.Tensor, rename: {qa: self, "qb, b": other}}}
- ops: quantized::add*_relu*
  checks: {reference: {<<: *add, then: relu}}
- ops: [quantized::mul, quantized::mul_out, quantized::mul_scalar, quantized::mul_scalar_out]
  checks: {reference: &mul {call: mul.Tensor, rename: {qa: self, "qb, b": other}}}
- ops: quantized::mul*_relu*
  checks: {reference: {<<: *mul, then: relu}}
- ops: quantized::matmul
  checks: {reference: {call: matmul, rename: {qa: self, qb: other}}}
- ops: [quantized::cat, quantized::cat_out]
  checks: {reference: &cat {call: cat, rename: {qx: tensors}}}
- ops: quantized::cat_relu*
  checks: {reference: {<<: *cat, then: relu}}

# Quantized activations and pooling.
- {ops: quantized::celu, checks: {reference: celu}}
- {ops: quantized::elu, checks: {reference: elu}}
- {ops: quantized::clamp, checks: {reference: {call: clamp, rename: &x {"qx, input": self}}}}
- {ops: quantized::hardswish, checks: {reference: {call: hardswish, rename: *x}}}
- {ops: quantized::leaky_relu, checks: {reference: {call: leaky_relu, rename: *x}}}
- {ops: quantized::prelu, checks: {reference: {call: prelu, rename: *x}}}
- {ops: quantized::relu6, checks: {reference: {call: relu6, rename: *x}}}
- {ops: quantized::sigmoid, checks: {reference: {call: sigmoid, rename: *x}}}
- {ops: quantized::softmax, checks: {reference: {call: softmax.int, rename: *x}}}
- {ops: quantized::threshold, checks: {reference: {call: threshold, rename: *x}}}
- ops: [quantized::max_pool1d, quantized_max_pool1d]
  checks: {reference: {call: max_pool1d, rename: *x}}
- ops: [quantized::max_pool2d, quantized_max_pool2d]
  checks: {reference: {call: max_pool2d, rename: *x}}
- {ops: quantized_max_pool3d, checks: {reference: max_pool3d}}

# Quantized normalisation.
- ops: [quantized::batch_norm, quantized::batch_norm?d, quantized_batch_norm]
  checks:
    reference: &batch_norm
      call: batch_norm
      rename: {qx: input, mean: running_mean, var: running_var}
      args: {training: false, momentum: 0.0, cudnn_enabled: false}
- ops: quantized::batch_norm*_relu
  checks: {reference: {<<: *batch_norm, then: relu}}
- {ops: quantized::layer_norm, checks: {reference: layer_norm}}
- {ops: quantized::group_norm, checks: {reference: group_norm}}
- ops: quantized::instance_norm
  checks:
    reference:
      call: instance_norm
      args: {use_input_stats: true, momentum: 0.0, cudnn_enabled: false}

# Layers with packed weights. The reference gets the arguments of the call that packed them.
- ops: [quantized::linear, quantized::linear_dynamic*, quantized::linear_with_*_dq_output_fp32]
  checks: {reference: &linear {call: linear, rename: {X: input, W: weight, B: bias}}}
- ops: [quantized::linear_relu*, quantized::linear_with_*_relu_output_fp32]
  checks: {reference: {<<: *linear, then: relu}}
- {ops: quantized::linear_leaky_relu, checks: {reference: {<<: *linear, then: leaky_relu}}}
- {ops: quantized::linear_tanh, checks: {reference: {<<: *linear, then: tanh}}}
- ops: [quantized::conv1d, quantized::conv1d_dynamic]
  checks: {reference: &conv1d {call: conv1d, rename: &input {qx: input}}}
- ops: [quantized::conv2d, quantized::conv2d_dynamic]
  checks: {reference: &conv2d {call: conv2d, rename: *input}}
- ops: [quantized::conv3d, quantized::conv3d_dynamic]
  checks: {reference: &conv3d {call: conv3d, rename: *input}}
- {ops: quantized::conv1d_relu, checks: {reference: {<<: *conv1d, then: relu}}}
- {ops: quantized::conv2d_relu, checks: {reference: {<<: *conv2d, then: relu}}}
- {ops: quantized::conv3d_relu, checks: {reference: {<<: *conv3d, then: relu}}}
- ops: [quantized::conv_transpose1d, quantized::conv_transpose1d_dynamic]
  checks: {reference: {call: conv_transpose1d, rename: *input}}
- ops: [quantized::conv_transpose2d, quantized::conv_transpose2d_dynamic]
  checks: {reference: {call: conv_transpose2d.input, rename: *input}}
- ops: [quantized::conv_transpose3d, quantized::conv_transpose3d_dynamic]
  checks: {reference: {call: conv_transpose3d.input, rename: *input}}
# These round their float input to 8 bits or their weight to 16, which the reference does not.
- ops: [quantized::*_dynamic, quantized::linear_with_input_q_dq_*]
  checks: {tolerance: 0.1}
# So do these, and without VNNI the sum of two 8-bit products saturates.
- ops: [fbgemm_linear_int8_weight*, quantized_*_cell, quantized_lstm, quantized_gru]
  checks: {tolerance: 0.1}
- ops: quantized::linear*_fp16*
  checks: {tolerance: 0.005}

# Sparse operators with a dense operator of another name.
- ops: [_sparse_softmax.int, _sparse_softmax.default, _sparse_softmax.out]
  checks: {keys: Sparse, reference: softmax.int, keep: self}  # A missing element counts as -inf.
- ops: [_sparse_log_softmax.int, _sparse_log_softmax.default, _sparse_log_softmax.out]
  checks: {keys: Sparse, reference: log_softmax.int, keep: self}
- ops: [_sparse_sum.default, _sparse_sum.dtype]
  checks: {keys: Sparse, reference: sum}
- ops: [_sparse_sum.dim, _sparse_sum.dim_dtype, _sparse_csr_sum]
  checks: {keys: [Sparse, SparseCsr], reference: sum.dim_IntList}
- ops: [hspmm, _sparse_sparse_matmul, smm]
  checks: {reference: {call: mm, rename: {mat1: self, other: mat2}}}
- {ops: sspaddmm, checks: {reference: addmm}}
- ops: [coalesce, _coalesce]
  checks: {keys: Sparse, reference: clone}

# The overload with `out` has a kernel of its own, which is the same for every dtype.
- {ops: binary_cross_entropy.out, checks: {reference: binary_cross_entropy}}

# oneDNN's own operators.
- {ops: mkldnn_linear, checks: {reference: {call: linear, rename: {self: input}}}}
- {ops: mkldnn_max_pool2d, checks: {reference: max_pool2d}}
- {ops: mkldnn_max_pool3d, checks: {reference: max_pool3d}}
- {ops: mkldnn_adaptive_avg_pool2d, checks: {reference: adaptive_avg_pool2d}}
- {ops: _mkldnn_reshape, checks: {reference: reshape}}
- {ops: _mkldnn_transpose, checks: {reference: transpose.int}}

# Each of its many layers rounds to 16 bits, in another way on another processor.
- ops: torch.nn.Transformer
  checks: {dtypes: float16, tolerance: 0.02}
