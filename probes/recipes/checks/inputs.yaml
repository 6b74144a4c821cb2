# Inputs that are not valid for an operator, although its reference does not reject them.

- ops: [_test_ambiguous_defaults, _test_string_default, retain_grad]
  checks: {skip: {all: the result does not depend on the input}}
- ops: _test_*
  checks: {skip: {backward: "the operator tests autograd, and its gradient is made up"}}
- ops: [quantized::*dynamic*, quantized::linear_with_input_q_dq_*]
  checks: {skip: {extremes: "the input is quantized to 8 bits, which cannot cover such a range"}}
- ops: quantized::linear_with_input_q_dq_*
  checks: {skip: {signed: "the input is quantized with a zero point of 0, which clips negatives"}}
- ops: ["*attention*"]
  checks: {skip: {extremes: an infinite query has no defined weights}}
- ops: ["*attention*_backward"]
  checks: {skip: {signed: "large scores saturate the softmax, and the gradient is rounding noise"}}
- ops: [round.decimals, round.decimals_out]
  checks: {skip: {extremes: PyTorch documents that rounding to decimals can overflow}}
- ops: ["*convolution*", "*conv?d*", "*conv_*"]
  checks:
    keys: [CPU, Mkldnn]
    skip: {extremes: "some algorithms multiply an infinity by the padding, which gives NaN"}
- ops: [polygamma, special_polygamma, special_airy_ai, sinc, special_sinc]
  checks: {skip: {extremes: "our values are poles, or one rounding is longer than a period"}}
- {ops: [bucketize, searchsorted], checks: {keep: [boundaries, sorted_sequence]}}
- {ops: polar, checks: {keep: abs}}  # PyTorch leaves a negative one undefined.
- {ops: poisson_nll_loss, checks: {keep: target}}  # It is a count.
- ops: cumprod_backward
  checks: {skip: {backward: "its argument output depends on its input, and ours does not"}}
- ops: detach*
  checks: {skip: {backward: the operator cuts the gradient off by definition}}
- ops: _compute_linear_combination
  checks: {skip: {channels-last: its coefficients are a matrix}}
- ops: _compute_linear_combination.out
  checks: {skip: {all: "the operator adds to its out argument, which has to hold zeros"}}

- ops: [mkldnn_rnn_layer, mkldnn_rnn_layer_backward, native_batch_norm_backward,
        batch_norm_backward, _batch_norm_impl_index_backward]
  checks:
    keys: Mkldnn
    skip: {all: oneDNN reads its weights or saved statistics in a form of its own}
- ops: where
  checks:
    keys: Nested
    skip: {all: "a dense operand is broadcast to each component, unlike in the dense call"}
- ops: threshold_backward
  checks: {keys: [Sparse, SparseCsr], keep: self}  # Its operands must store the same elements.
- ops: to_dense_backward
  checks: {keys: [Sparse, SparseCsr], keep: input}  # It keeps the gradient of stored elements only.

# Our values do not fit the dtype on the way to the result.
- ops: [affine_grid_generator, affine_grid_generator_backward, "*trapezoid", trapz,
        margin_ranking_loss, triplet_margin_loss, cumprod_backward]
  checks:
    dtypes: [uint8, uint16, uint32, uint64]
    skip: &wraps {all: "a step of the formula wraps around in an unsigned dtype, as PyTorch defines it"}
- ops: pairwise_distance
  checks: {before: "2.1", dtypes: uint8, skip: *wraps}
- ops: poisson_nll_loss
  checks: {dtypes: float16, skip: {signed: the loss of one element is too large for float16}}
- ops: corrcoef
  checks:
    dtypes: [float16, bfloat16]
    skip: {backward: "the true gradient is zero, so the result is rounding noise"}

- ops: ["*_cell"]
  checks: {dtypes: uint8, skip: *wraps}
- ops: [prod, cumprod_backward, corrcoef, cov]
  checks: {dtypes: float16, skip: {large: "a step overflows in float16, or divides zero by zero"}}
- ops: prod
  checks: {dtypes: complex64, skip: {signed: "the product overflows, and a complex infinity has no one form"}}
- ops: [lstm, gru, rnn_relu, rnn_tanh, nn.LSTM, nn.GRU, nn.RNN]
  checks: {skip: {large: each step of a long sequence magnifies the rounding of those before it}}
- ops: [linspace, logspace]
  checks:
    dtypes: [int64, uint8]
    skip: {large: "a point that is nearly a whole number is cut off to either side of it"}
- ops: [kron, linalg_pinv.rcond_tensor, linalg_pinv.out_rcond_tensor]
  checks: {skip: {large: its result would have as many elements as the product of its operands' sizes}}
- ops: [special_zeta]
  checks: {skip: {extremes: "its series has a term for each whole number from a negative q to 0"}}
- ops: _dyn_quant_matmul_4bit
  checks: {skip: {extremes: "the input is quantized to 8 bits, which cannot cover such a range"}}

# In 16 bits, rounding moves a point to the next pixel or bin.
- ops: ["grid_sampler*", F.grid_sample]
  checks: {dtypes: &halves [float16, bfloat16], fixed: [interpolation_mode, mode]}
- ops: ["grid_sampler_?d_backward"]
  checks: {dtypes: *halves, skip: {extremes: a far point has no exact place in 16 bits}}
- ops: [grid_sampler_3d, F.grid_sample(nearest)]
  checks: {dtypes: *halves, skip: {large: a point in a large image has no exact place in 16 bits}}
- ops: F.grid_sample(nearest)
  checks: {dtypes: bfloat16, skip: {"channels-last, options": a point between two pixels may go to either}}
- ops: ["grid_sampler*", F.grid_sample]
  checks: {dtypes: bfloat16, tolerance: 0.12}
- ops: ["grid_sampler*", F.grid_sample]
  checks: {dtypes: float16, tolerance: 0.02}
- ops: histc
  checks: {dtypes: *halves, fixed: bins}
# The gradient of the weight is a sum of terms that nearly cancel, and each is rounded.
- ops: ["*batch_norm*", "*instance_norm", "nn.BatchNorm?d", "nn.InstanceNorm?d"]
  checks: {dtypes: bfloat16, tolerance: 0.1}
- ops: _thnn_differentiable_lstm_cell_backward
  checks: {dtypes: float16, tolerance: 0.02}
# Their coefficients are those of an approximation to seven digits.
- ops: ["special_bessel_[jy][01]", special_airy_ai]
  checks: {dtypes: float64, tolerance: 2.0e-6}
# Past 1e7, float32 cannot hold the phase of their waves, which are this high there.
- ops: "special_bessel_[jy][01]"
  checks: {dtypes: float32, tolerance: 5.0e-4}

# Old releases have faults that reach the reference.
- ops: _fused_sgd
  checks:
    before: "2.14"
    dtypes: [float16, bfloat16]
    skip: {channels-last: "the reference is the same kernel, which computes with unset memory"}
- ops: ormqr
  checks:
    before: "1.9"
    skip: &order
      "values, signed, extremes": the result depends on the order of the matrix in memory, which the reference's cast changes
- ops: _linalg_solve_out_helper_
  checks: {skip: *order}
- ops: [index_select, embedding, _embedding_bag_sparse_backward]
  checks:
    before: "1.13"
    skip: {empty: "an index into an empty tensor is not rejected, and reads unset memory"}
- ops: mkldnn_rnn_layer
  checks: {before: "2.1", skip: {empty: the state after an empty sequence is unset memory}}
- ops: repeat_interleave.self_int
  checks: {before: "2.1", skip: {empty: an output_size that does not fit the input is not rejected}}
- ops: [eq_, ne_, not_equal_]
  checks:
    before: "2.1"
    dtypes: complex64
    skip: {all: "the reference is the complex128 call, which writes 1+1j for true"}
- ops: threshold_backward
  checks:
    before: "2.2"
    dtypes: int64
    skip: {extremes: "the reference is PyTorch's decomposition, which returns floats"}
