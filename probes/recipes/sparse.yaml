# Operators that make, read and multiply sparse tensors.

# Constructors. Their tensors are all dense: on a sparse key, the layout argument selects the key.
- ops:
    - sparse_???_tensor
    - sparse_compressed_tensor
    - _sparse_*_tensor_unsafe
    - _sparse_coo_tensor_with_dims*
    - _sparse_compressed_tensor_with_dims
    - _validate_sparse_*_tensor_args
  args:
    indices: {data: [[0, 1], [0, 1]], dtype: int64}
    crow_indices, ccol_indices, compressed_indices: {data: [0, 1, 2], dtype: int64}
    col_indices, row_indices, plain_indices: {data: [0, 1], dtype: int64}
    values: {shape: [2]}
    sparse_dim, nnz: 2
    dense_dim: 0
    blocksize: []
    index_dtype: int64
    dtype, device: cell
- ops: [sparse_bs?_tensor, _sparse_bs?_tensor_unsafe, _validate_sparse_bs?_tensor_args]
  args: {values: {shape: [2, 1, 1]}}  # 1.12 takes no larger block together with a size.
- ops: [sparse_coo_tensor, _sparse_coo_tensor_unsafe, _sparse_coo_tensor_with_dims*]
  args: {layout: sparse_coo}
  per_key:
    Sparse: {values: &values {shape: [2], role: dense}}
    # No vector is a CSR tensor, so each value is a row there.
    SparseCsr: &rows {values: {shape: [2, 2]}, size: [2, 2, 2], dense_dim: 1}
- ops: [_validate_sparse_co*_tensor_args, _validate_sparse_cs?_tensor_args]
  per_key: {SparseCsr: *rows}
- ops: [sparse_coo_tensor.size, sparse_coo_tensor.size_out, _sparse_coo_tensor_with_dims*]
  home: {key: SparseCPU}
  args: {layout: cell}
- ops:
    - sparse_csr_tensor
    - _sparse_csr_tensor_unsafe
    - sparse_compressed_tensor
    - _sparse_compressed_tensor_unsafe
  args: {layout: sparse_csr}
  per_key: {SparseCsr: {values: *values}}
- ops: [sparse_csc_tensor, _sparse_csc_tensor_unsafe]
  args: {layout: sparse_csc}
  per_key: {SparseCsr: {values: *values}}
- ops: [sparse_bsr_tensor, _sparse_bsr_tensor_unsafe]
  args: {layout: sparse_bsr}
  per_key: {SparseCsr: {values: &blocks {shape: [2, 1, 1], role: dense}}}
- ops: [sparse_bsc_tensor, _sparse_bsc_tensor_unsafe]
  args: {layout: sparse_bsc}
  per_key: {SparseCsr: {values: *blocks}}
- ops: _sparse_compressed_tensor_with_dims
  home: {key: SparseCsrCPU}
- ops: _validate_sparse_compressed_tensor_args
  args: {layout: sparse_csr}

# Indices alone.
- ops: [_convert_indices_from_*, _validate_compressed_sparse_indices]
  home: {dtype: int64}
  args:
    crow_indices, compressed_idx: {data: [0, 1, 2]}
    self, col_indices, plain_idx: {data: [0, 1]}
    size, cdim, dim, nnz: 2
    is_crow: true
- ops: _convert_indices_from_coo_to_csr
  outs: {out: {shape: [3], dtype: int64}}
- ops: _convert_indices_from_csr_to_coo
  outs: {out: {shape: [2, 2], dtype: int64}}

# Conversions.
- ops: [to_sparse, _to_sparse]
  args: {sparse_dim: 2}
# The private conversions assert that the layout changes.
- ops: _to_sparse
  per_key: {Sparse: {layout: sparse_csr}}
- ops: _to_sparse_csr
  per_key: {SparseCsr: {self: &by_column {call: to_sparse_csc, at: cell, role: carrier}}}
- ops: [to_sparse_bs?, _to_sparse_bs?]
  args: {self: {shape: [4, 4]}, blocksize: [2, 2]}
- ops: to_dense_backward
  args: {grad: {}}
  per_key:
    Sparse, SparseCsr, Mkldnn: {grad: {role: dense}}
- ops: _spdiags
  args: {diagonals: {shape: [2, 2]}, offsets: {data: [0, 1], dtype: int64}}
# A sparse `out` puts the call on the sparse key, though the input is dense.
- ops: [_spdiags.out, _to_sparse.out, _to_sparse.sparse_dim_out]
  per_key:
    Sparse:
      self, diagonals: {call: to_dense, at: cell, role: carrier}
      layout: sparse_coo

# Coordinate (COO) tensors.
- ops:
    - _coalesce
    - _coalesced
    - _dimI
    - _dimV
    - _indices
    - _nnz
    - _sparse_broadcast_to
    - _sparse_log_softmax
    - _sparse_mask_projection
    - _sparse_softmax
    - _sparse_sparse_matmul
    - _sparse_sum
    - _to_dense
    - _values
    - coalesce
    - copy_sparse_to_sparse
    - indices
    - is_coalesced
    - resize_as_sparse
    - sparse_resize
    - sparse_resize_and_clear
    - values
  home: {key: SparseCPU}
- ops: [_coalesce, coalesce]
  per_key:
    Sparse: {self: {call: _coalesced_, at: cell, role: carrier, args: {coalesced: false}}}
- ops: _sparse_broadcast_to
  args: {size: [2, 2, 2]}
- ops: [sparse_resize, sparse_resize_and_clear]
  args: {size: [3, 3], sparse_dim: 2, dense_dim: 0}
- ops: [_sparse_softmax_backward_data, _sparse_log_softmax_backward_data, _sparse_sum_backward]
  args:
    grad_output, output, grad: {call: forward, role: carrier}
- ops: _sparse_sum_backward
  forward: _sparse_sum.dim
- ops: _sparse_mask_projection
  args: {mask: {}}
- ops: sparse_mask
  home: {key: SparseCPU}
  args: {mask: {}}
  per_key:
    Sparse, SparseCsr: {self: {role: dense}}
- ops: [_sparse_mask_helper, _sparse_matrix_mask_helper]
  home: {key: SparseCPU}
  args: {mask_indices: {data: [[0, 1], [0, 1]], dtype: int64}}

# Compressed tensors. The CSR key also holds those that are compressed by column.
- ops: [crow_indices, col_indices, ccol_indices, row_indices, _sparse_csr_sum, _sparse_csr_prod]
  home: {key: SparseCsrCPU}
  args: {keepdim: true}
- ops: [ccol_indices, row_indices]
  per_key: {SparseCsr: {self: *by_column}}

# Products of a sparse matrix and dense ones.
- ops: [hspmm, smm, sspaddmm]
  home: {key: SparseCPU}
  args: {mat2: &dense {role: dense}}
- ops: _sparse_addmm
  per_key:
    Sparse, SparseCsr: {self: *dense, mat2: *dense, dense: *dense}
- ops: _sparse_mm.default  # Two sparse matrices go to _sparse_sparse_matmul, which has its own cells.
  args: {dense: *dense}
- ops: [_sparse_mm.reduce, _sparse_mm_reduce_impl]
  home: {key: SparseCsrCPU}
  args: {dense: *dense, other: *dense}
- ops: _sparse_mm_reduce_impl_backward
  args: {grad_out: *dense, arg_out: {call: forward, pick: 1}}
- ops: sparse_sampled_addmm
  home: {key: SparseCsrCPU}
  args: {mat1: *dense, mat2: *dense}
- ops: _spsolve
  home: {key: SparseCsrCUDA}
  args: {A: {fill: spd}, B: {shape: [2], role: dense}}

# Gradients that come out sparse, of dense operands.
- ops: _gather_sparse_backward
  args: {index: {data: [[0, 1], [1, 0]], dtype: int64}}
  per_key:
    Quantized: {grad: {role: dense}}  # A gradient is never quantized.
- ops: embedding_sparse_backward
  args: {num_weights: 4, padding_idx: -1}
- ops: _embedding_bag_sparse_backward
  args:
    indices: {data: [0, 2, 1, 3], dtype: int64}
    offsets: {data: [0, 2], dtype: int64}
    offset2bag: {data: [0, 0, 1, 1], dtype: int64}
    bag_size: {data: [2, 2], dtype: int64}
    num_weights: 4
    mode: 0
