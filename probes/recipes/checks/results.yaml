# Results that are not unique, or only partly defined.

- ops: [linalg_eig, linalg_eigh, _linalg_eigh]
  checks: {defined_by: eigenvectors}
- ops: [linalg_eigvals, _linalg_eigvals]
  checks: {defined_by: eigenvalues}
- ops: [linalg_svd, _linalg_svd]
  checks: {defined_by: singular_vectors}
- ops: svd
  checks: {defined_by: singular_columns}
- ops: [qr, linalg_qr]
  checks: {defined_by: qr_factors}
- ops: [sort.default, sort.values, argsort.default, topk, kthvalue, mode, cummax, cummin,
        median.dim, nanmedian.dim]
  checks: {defined_by: indices}
# Of equally frequent values, the CPU returns the smallest, and CUDA may return another.
- ops: mode
  checks: {accelerator: true, defined_by: most_frequent}
- ops: [max.dim, max.dim_max, min.dim, min.dim_min, argmax, argmin]
  checks: {before: "1.7", defined_by: indices}  # Later releases promise the first of equal elements.
- ops: [max_pool?d_with_indices, adaptive_max_pool?d, fractional_max_pool?d]
  checks: {defined_by: window_indices}

- ops: [empty, empty_*, new_empty*, _empty_*, _make_dep_token]
  checks: {unspecified: the result is uninitialised memory}

# The other results are saved for the backward pass, in a form that each kernel chooses.
- ops: [embedding_bag, _embedding_bag, _embedding_bag_forward_only, native_batch_norm,
        _native_batch_norm_legit*, _batch_norm_impl_index, _batch_norm_with_update,
        _batch_norm_no_update, cudnn_batch_norm, miopen_batch_norm, _ctc_loss, log_sigmoid_forward,
        _scaled_dot_product_flash_attention, _scaled_dot_product_efficient_attention,
        _scaled_dot_product_cudnn_attention]
  checks: {results: 0}
- ops: mkldnn_rnn_layer
  checks: {results: [0, 1, 2]}
- ops: mkldnn_rnn_layer_backward
  checks: {results: [0, 1, 2, 3, 4, 5, 6]}
- ops: grid_sampler_?d_backward  # The grid's gradient jumps where rounding moves a point to the next pixel.
  checks: {dtypes: [float16, bfloat16], results: 0}
- ops: [native_layer_norm, triangular_solve]
  checks: {keys: [Nested, SparseCsr], results: 0}
- ops: _prelu_kernel_backward
  checks: {keys: Mkldnn, results: 0}  # oneDNN has already summed the weight's gradient.

# The result is on the CPU, wherever the inputs are.
- ops: [_shape_as_tensor, _to_cpu, Tensor.cpu, _nested_tensor_size, _nested_tensor_strides,
        _nested_tensor_storage_offsets, _nested_tensor_offsets, _wrapped_linear_prepack]
  checks: {on_host: true}
