# Views, reshaping, joining and splitting. The `_copy` forms derive from the views.

- ops: [as_strided, as_strided_scatter, _reshape_alias]
  args: {stride: [1, 2]}
- ops: [view, reshape, _unsafe_view, _reshape_copy]
  args: {"size, shape": [1, 4]}
  per_key:
    Nested: {"size, shape": [2, 1, 2]}  # The number of components is fixed.
- ops: _reshape_from_tensor
  args: {shape: {data: [1, 4], dtype: int64, device: cpu}}
  per_key:
    Nested: {shape: {data: [2, 1, 2], dtype: int64, device: cpu}}
- ops: [expand, expand_as, broadcast_to]
  args: {self: {shape: [1, 2]}}
- ops: sum_to_size
  args: {size: [1, 2]}
- ops: [resize, _resize_output]
  args: {size: [2, 3]}
- ops: squeeze
  args: {self: {shape: [2, 1, 2]}, dim: 1}
- ops: unsqueeze
  args: {dim: 1}
- ops: unflatten
  args: {dim: 1, sizes: [1, 2]}
  defaults: {names: [2, 3]}
- ops: flatten
  args: {dims: [0, 1], out_dim: 2}
- ops: unfold
  args: {self: {shape: [4, 2]}, size: 2, step: 1}
- ops: unfold_backward
  args: {grad_in: {call: forward, role: carrier}}

- ops: permute
  args: {dims: [1, 0]}
  per_key:
    Nested: {self: {shape: [2, 2, 2]}, dims: [0, 2, 1]}
- ops: [transpose, swapdims, swapaxes]
  args: {axis0: 0, axis1: 1}
  per_key:
    Nested: {self: {shape: [2, 2, 2]}, "dim0, axis0": 2}
- ops: [adjoint, mT, mH]
  per_key:
    Nested: {self: {shape: [2, 2, 2]}}
- ops: [movedim, moveaxis]
  args: {source: 0, destination: 1}
- ops: diagonal
  defaults: {dim1: 0, dim2: 1, outdim: 2}
- ops: [diagonal_backward, select_backward, select_copy]
  per_key:
    SparseCsr: {self: {shape: [2, 2, 2]}}  # So that the result is a matrix.
- ops: unbind_copy  # Its `out` tensors are not resized.
  args: {self: {shape: [2, 2, 2]}}
  outs: {out: {}}
- ops: select_backward
  forward: select.int
- ops: diagonal_scatter
  args: {src: {shape: [2]}}
- ops: diag_backward
  args: {diagonal: 0}

- ops: [repeat, tile]
  args: {"repeats, dims": [2, 2]}
- ops: repeat_interleave
  args: {repeats: 2, dim: 0}
  alternatives: [{output_size: 4}]  # Meta tensors have no values to add up.
- ops: repeat_interleave
  args: {repeats: {shape: [2], fill: 2, dtype: int64}}
- ops: [repeat_interleave.Tensor, repeat_interleave.Tensor_out]
  home: {dtype: int64}

- ops: [cartesian_prod, combinations]
  args: {"self, tensors": {shape: [2]}}
- ops: [chunk, unsafe_chunk, _chunk_cat]
  args: {"chunks, num_chunks": 2}
- ops: [split, split_with_sizes, unsafe_split_with_sizes]
  args: {split_sizes: [1, 1]}
- ops: [chunk, split, split_with_sizes]
  per_key:
    Nested: {self: {shape: [2, 2, 2]}, dim: -1}
- ops: split.sizes
  args: {split_size: [1, 1]}
- ops: [tensor_split, hsplit, vsplit, dsplit]
  args:
    sections: 2
    indices: [1]
    tensor_indices_or_sections: {data: [1], dtype: int64, device: cpu}
- ops: dsplit
  args: {self: {shape: [2, 2, 2]}}
- ops: unflatten_dense_tensors
  args: {flat: {shape: [8]}}

# Named dimensions. A number stands for a name, and the input's are 0, 1 and so on.
- ops: [align_to, refine_names]
  args: {"names, order": [0, 1]}
- ops: rename
  args: {names: [2, 3]}
- ops: align_as
  args:
    self, other: {call: refine_names, at: cell, role: carrier}
# Given a quantized tensor, these read a quantizer that their view lacks. Whether that crashes
# depends on what the process did before, so only a fresh one shows what a user's script would.
- ops: [view_copy.dtype, view_copy.dtype_out, _neg_view_copy]
  alone: true

# A cast to the dtype that a tensor has would return the tensor itself. MPS has no float64.
- ops: [to.dtype, to.device]
  args: {dtype: float64}
  alternatives: [{dtype: int32}]
