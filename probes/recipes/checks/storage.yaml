# Operators whose answer depends on how a tensor is stored, and not only on its values.

- ops: [is_contiguous, sym_is_contiguous, stride, sym_stride, storage_offset, sym_storage_offset,
        _debug_has_internal_overlap, _has_same_storage_numel, _has_compatible_shallow_copy_type,
        dense_dim, sparse_dim, _dimI, _dimV, _nnz, is_coalesced, is_set_to, is_pinned, get_device,
        is_floating_point, is_complex, is_signed, is_conj, is_neg, is_inference, is_distributed,
        is_leaf, _is_zerotensor, output_nr, retains_grad, _version, result_type, qscheme,
        cudnn_is_acceptable, _fused_sdp_choice, _use_cudnn_ctc_loss, _use_miopen_ctc_loss]
  checks: {skip: {all: "the operator describes how a tensor is stored, not its values"}}
- ops: [set, set_data, shallow_copy_data_, view.dtype, view_copy.dtype, _add_batch_dim,
        _remove_batch_dim, _autocast_to_reduced_precision, _autocast_to_full_precision]
  checks: {skip: {all: "the result depends on the dtype and the layout by definition"}}
- ops: [as_strided*, _reshape_alias, resize, _nested_view_from_buffer]
  checks:
    skip: {"non-contiguous, channels-last": the operator reads memory by the strides that it is given}
- ops: slice_inverse
  checks: {skip: {all: "its first argument has to be a view of the second, and ours is not"}}
- ops: [resize, resize_as]
  checks: {unspecified: the elements of a resized tensor are uninitialised memory}
- ops: [resize_as, resize_as_sparse]
  checks:
    keys: SparseCsr
    skip:
      signed: the entries that it adds are uninitialised memory, and so are their indices
      hybrid, large, shapes: the entries that it adds are uninitialised memory, and so are their indices
- ops: triangular_solve
  checks:
    keys: SparseCsr
    skip: {"batched, shapes, options": "it solves one matrix only, and the rest of its result is uninitialised memory"}
- ops: detach_
  checks: {skip: {non-contiguous: "our non-contiguous tensors are views, which it does not take"}}
- ops: [_sparse_*_tensor_unsafe, sparse_*_tensor, _validate_sparse_*]
  checks:
    keys: [Quantized, Sparse, SparseCsr, Mkldnn, Nested]
    skip: {all: a sparse tensor with such values cannot be read}

- ops: [size, sym_size, Tensor.size]
  checks: {keys: Jagged, skip: {options: the size of the ragged dimension is no number}}

# On a sparse tensor, these leave the elements that it does not store as they are.
- ops: [fill, full_like, ones_like, copy]
  checks: {keys: [Sparse, SparseCsr], keep: [self, src]}

# The result is a packed weight, or depends on the width of the dtype.
- ops: [fbgemm_pack_*, _wrapped_linear_prepack, mkldnn_reorder_*, _dyn_quant_pack_4bit_weight,
        _convert_weight_to_int4pack*]
  checks: {unspecified: &packed "the result is packed in a format that only its own kernels read"}
- ops: quantized::linear_prepack_fp16*
  checks: {before: "1.10", unspecified: *packed}
- ops: [_philox_normal, _philox_uniform, _philox_randint, quantized::dropout]
  checks: {unspecified: the result is random}
- ops: [nextafter, hash_tensor]
  checks: {skip: &width {extremes: the result depends on the width of the dtype}}
- ops: nan_to_num
  checks: {dtypes: [complex32, complex64, complex128], skip: *width}
- ops: nan_to_num
  checks: {before: "2.1", skip: *width}  # From then on, a decomposition is the reference.
- ops: [torch.nan_to_num, torch.nan_to_num_, Tensor.nan_to_num, Tensor.nan_to_num_]
  checks: {skip: *width}  # Only the operator has a decomposition to compare with.

- ops: nested_tensor
  checks:
    keys: Quantized
    before: "1.13"
    skip: {all: a nested tensor with quantized values cannot be read}

# Making these tensors dense loses what the call changed.
- ops: [t, view, reshape, _reshape_from_tensor]
  checks:
    keys: torchao.NF4Tensor
    skip: {all: "the original weight is read without the view's shape and strides"}
- ops: where
  checks: {keys: MaskedTensor, skip: {backward: the gradient is masked where it is zero}}
- ops: fbgemm_linear_int8_weight*
  checks:
    keys: [torchao.Int8Tensor, torchao.Float8Tensor, torchao.IntxUnpackedToInt8Tensor,
           torchao.NF4Tensor]
    skip: {all: "the kernel reads the packed weight, and only the shape of the other"}
