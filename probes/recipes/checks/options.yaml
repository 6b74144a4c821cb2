# The values that the check `options` tries for an argument, where its type does not tell them.
- ops: "*"
  checks:
    options:
      reduction: [none, mean, sum, 0, 1, 2]
      reduce: [sum, prod, mean, amax, add, multiply]
      approximate: [tanh, none]
      rounding_mode: [floor, trunc, null]
      activation: [relu, gelu, silu]
      padding_mode: [zeros, border, reflection, reflect, circular]
      interpolation: [lower, higher, midpoint]
      norm: [ortho, forward]
      indexing: [xy]
      side: [right]
      UPLO: [U]
      diagonal, offset: [1, -1]
      decimals: [1, -1]
      correction: [0, 2]
      exponent: [3, 0.5, -1, -0.5, 2, -2, 0]
      stride, dilation, groups: [2]
      padding: [1]
      scale_factor, scale_factors: [1.2, 0.6]
      # A private operator gets these flags too, since its callers pass them on.
      align_corners, keepdim, scale_grad_by_freq, ceil_mode, count_include_pad, upper: [true, false]
      scales, scales_d, scales_h, scales_w: []  # They have to fit the output's size.
    # These would make the result undefined, or are promises about the inputs that ours do not keep.
    fixed: [sorted, assume_unique, hermitian, is_coalesced, check_pinning, unsafe,
            half_to_float, implicit, non_blocking, pin_memory, size_average, sparse_grad, sparse,
            compute_mode, cudnn_enabled, cudnn_enable, check_errors, _stacklevel, inplace, grad_scale,
            found_inf, has_biases, num_layers, bidirectional, batch_first]
    documented:
      "can't be cast to the desired output type":
        an in-place call or an out argument cannot take a result of a higher kind of dtype
      "more than one element of the written-to tensor": an expanded tensor cannot be written
      "Integers to negative integer powers": an integer has no negative power
      "Expect the same number of specified elements": all matrices of a batch store as many elements
- ops: [view, view_as, _unsafe_view]
  checks: {documented: {view size is not compatible: view needs strides that fit the new shape}}
- ops: view_as_complex
  checks: {documented: {with stride 1: view_as_complex needs adjacent pairs}}
- ops: [indices, values]
  checks: {documented: {on an uncoalesced tensor: only a coalesced tensor has indices and values}}
- ops: ["*embedding_bag*", nn.EmbeddingBag]  # Its last offset would have to be the end.
  checks: {fixed: include_last_offset}
- ops: [lstm, gru, rnn_relu, rnn_tanh]  # oneDNN does not check that the weights fit the input.
  checks: {keep_shape: true}
- ops: ["quantized::conv?d.default", "quantized::conv?d_relu.default"]  # They warn that they ignore these.
  checks: {fixed: [stride, padding, dilation, groups]}
- ops: ["linalg_*norm", linalg__powsum]  # With a complex dtype, their result is still real.
  checks: {dtypes: [complex64, complex128], fixed: dtype}
- ops: cov
  checks: {dtypes: [int64, uint8, complex64, complex128], fixed: aweights}
- ops: [linalg_pinv, linalg_matrix_rank]
  checks: {dtypes: [complex64, complex128], fixed: [atol, rtol]}
- ops: [div, divide, true_divide, floor_divide]  # The zeros that are not stored stay zeros.
  checks: {keys: [Sparse, SparseCsr], options: {other: [1.5, -2]}}
- ops: [to.dtype, to.device, Tensor.to, Tensor.type]
  checks: {keys: CPU, options: {dtype: [float32, float16, int32, bool]}}
- ops: [norm, linalg_vector_norm, dist, renorm]
  checks:
    options:
      p, ord: [1, 3, 0, -2, 0.5]
