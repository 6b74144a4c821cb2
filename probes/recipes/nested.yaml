# Nested, jagged and packed sequences. A nested tensor here is a dense one split along its rows.
- ops:
    - _nested_from_padded_and_nested_example
    - _nested_select_backward
    - _nested_sum_backward
    - _nested_tensor_layer_norm
    - _nested_tensor_offsets
    - _nested_tensor_size
    - _nested_tensor_storage_offsets
    - _nested_tensor_strides
    - nested_to_padded_tensor
    - to_padded_tensor
  home: {key: NestedTensorCPU}
  args: {self: &batch {shape: [2, 3, 4]}, padding: 0.0}
- ops: _nested_from_padded_and_nested_example
  args: {padded: {shape: [2, 3, 4], role: dense}, nt_example: *batch}
- ops: _nested_select_backward
  args: {grad_output: {shape: [3, 4], role: dense}}
- ops: _nested_sum_backward
  args: {grad: {shape: [2, 3, 1]}, dim: [2], keepdim: true}
- ops: _nested_tensor_layer_norm
  args:
    weight, bias: {shape: [4]}
- ops: _nested_tensor_softmax_with_shape
  home: {key: NestedTensorCPU}
  # CUDA needs an even number of heads.
  args: {self: {shape: [2, 2, 3, 3], role: dense}, query: *batch}

# From dense tensors. The sizes of the components stay on the host.
- ops: [_nested_from_padded, _nested_view_from_buffer]
  args:
    padded: *batch
    self: {shape: [24]}
    cpu_nested_shape_example, nested_size: {data: [[3, 4], [3, 4]], dtype: int64, device: cpu}
    nested_strides: {data: [[4, 1], [4, 1]], dtype: int64, device: cpu}
    offsets: {data: [0, 12], dtype: int64, device: cpu}
- ops: _nested_view_from_buffer
  args: {offsets: [0, 12]}  # Numbers up to 2.0.
- ops: _nested_compute_contiguous_strides_offsets
  home: {dtype: int64}
  args: {nested_size: {data: [[3, 4], [3, 4]]}}
- ops: [_nested_tensor_from_mask, _nested_tensor_from_mask_left_aligned]
  args: {t: *batch, mask: {data: [[1, 1, 1], [1, 1, 0]], dtype: bool}}

# Jagged: sequences of 2 and 3 rows, end to end.
- ops:
    - _jagged_to_padded_dense_forward
    - _padded_dense_to_jagged_forward
    - _nested_from_padded_tensor
    - _nested_view_from_jagged
  args:
    values, self: {shape: [5, 4]}
    dense, padded: *batch
    offsets: &offsets {data: [0, 2, 5], dtype: int64}
    max_lengths: [3]
- ops: [_jagged_to_padded_dense_forward, _padded_dense_to_jagged_forward]
  args: {offsets: [*offsets]}

# Packed: sequences of 3 and 2 steps, step by step.
- ops: _pack_padded_sequence
  args:
    input: {shape: [3, 2, 4]}
    lengths: {data: [3, 2], dtype: int64, device: cpu}
    batch_sizes: {data: [2, 2, 1], dtype: int64, device: cpu}
