# Operators that only other operators are meant to call. They check few of their arguments, so they
# get only the strides, shapes and options that PyTorch's own tests are seen to give them.
- ops: ["_*", "*_backward", "*_backward_*", "*_forward", "*_jvp", "native_*", "mkldnn_*", "miopen_*",
        "cudnn_*", "mps_*", "slow_conv*", "thnn_*", "fbgemm_*", "batch_norm_*", "quantized_*_cell",
        "quantized_lstm", "quantized_gru", "*_overrideable", "rrelu_with_noise*", "*_cachemask",
        "sparse_*_tensor", "nll_loss2d", "choose_qparams_optimized", "as_strided_scatter", "set", "set_"]
  checks: {private: true}

# People call these themselves, or a Python function hands them a person's tensors as they are.
- ops: ["__*", "_foreach_*", "_fused_adam*", "_fused_sgd*", "_fused_adagrad*", _int_mm, _scaled_mm,
        _grouped_mm, _weight_int8pack_mm, _is_all_true, _is_any_true, _to_copy, _sparse_mm,
        _sparse_addmm, _sparse_sum, _sparse_softmax.int, _sparse_log_softmax.int,
        native_channel_shuffle, "_upsample_*2d_aa", "_upsample_nearest_exact?d", _unique, _unique2]
  checks: {private: false}
