# Operators that make, rearrange, join, split and index tensors.

# Factories. The result is cast to the `dtype` that the call names.
zeros: np.zeros(size)
ones: np.ones(size)
full: np.full(size, fill_value)
new_zeros: np.zeros(size, x.dtype)
new_ones: np.ones(size, x.dtype)
new_full: np.full(size, fill_value, x.dtype)
zeros_like, zero: np.zeros_like(x)
ones_like: np.ones_like(x)
full_like: np.full(x.shape, fill_value)
fill: np.full(x.shape, value)
scalar_tensor: s
eye:
  - np.eye(n)
  - np.eye(n, m)
arange:
  - np.arange(end)
  - np.arange(start, end)
  - np.arange(start, end, step)
range: only_if((end - start) % step == 0, np.arange(start, end + step / 2, step))
linspace: only_if(cell_dtype.startswith(("f", "bf", "c")), np.linspace(start, end, steps))
logspace: only_if(cell_dtype.startswith(("f", "bf", "c")), np.logspace(start, end, steps, base=base))
tril_indices: np.stack(np.tril_indices(row, offset, col))
triu_indices: np.stack(np.triu_indices(row, offset, col))
hann_window:
  - cosine_window(window_length, True, 0.5, -0.5)
  - cosine_window(window_length, periodic, 0.5, -0.5)
hamming_window:
  - cosine_window(window_length, True, 0.54, -0.46)
  - cosine_window(window_length, periodic, 0.54, -0.46)
  - cosine_window(window_length, periodic, alpha, -0.46)
  - cosine_window(window_length, periodic, alpha, -beta)
blackman_window:
  - cosine_window(window_length, True, 0.42, -0.5, 0.08)
  - cosine_window(window_length, periodic, 0.42, -0.5, 0.08)
bartlett_window:
  - np.bartlett(window_length + (window_length > 1))[:window_length]
  - np.bartlett(window_length + (periodic and window_length > 1))[:window_length]
kaiser_window:
  - np.kaiser(window_length + (window_length > 1), 12)[:window_length]
  - np.kaiser(window_length + (periodic and window_length > 1), 12)[:window_length]
  - np.kaiser(window_length + (periodic and window_length > 1), beta)[:window_length]

# Conversions.
to.dtype, to.dtype_layout, to.device, _to_copy, to_dense, to_sparse_csr, to_sparse_csc: x
to.other, type_as: only_if(x.dtype == other.dtype, x)
_to_sparse_csr, _to_sparse_csc, _to_sparse.default, _foobar: x
to_sparse_bsr, to_sparse_bsc, _to_sparse_bsr, _to_sparse_bsc: only_if(len(blocksize) == 2, x)
to_sparse.sparse_dim, _to_sparse.sparse_dim: only_if(sparse_dim <= x.ndim, x)
to_sparse.default, to_mkldnn: x
dequantize.self: x
copy: np.broadcast_to(src, x.shape)

# Views.
view.default, _unsafe_view: np.reshape(x, size)
reshape: np.reshape(x, shape)
view_as, reshape_as: np.reshape(x, other.shape)
ravel: np.ravel(x)
flatten:
  x.reshape(*x.shape[:start_dim], int(np.prod(x.shape[start_dim:end_dim + 1 or None])),
  *(x.shape[end_dim + 1:] if end_dim != -1 else ()))
unflatten: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:])
squeeze:
  - np.squeeze(x)
  - np.squeeze(x, tuple(it for it in np.atleast_1d(dim) if x.shape[it] == 1))
unsqueeze: np.expand_dims(x, dim)
expand, broadcast_to:
  np.broadcast_to(x, [x.shape[it - len(size)] if side == -1 else side for it, side in enumerate(size)])
expand_as: np.broadcast_to(x, other.shape)
broadcast_tensors: np.broadcast_arrays(*tensors)
atleast_1d.default: np.atleast_1d(x)
atleast_2d.default: np.atleast_2d(x)
atleast_3d.default: np.atleast_3d(x)
t, numpy_T: x.T
matrix_H: x.T.conj()
mT: np.swapaxes(x, -1, -2)
mH, adjoint: np.swapaxes(x, -1, -2).conj()
transpose, swapdims: np.swapaxes(x, dim0, dim1)
swapaxes: np.swapaxes(x, axis0, axis1)
permute: np.transpose(x, dims)
movedim, moveaxis: np.moveaxis(x, source, destination)
diagonal, linalg_diagonal: np.diagonal(x, offset, dim1, dim2)
select: x[at_dim(x, dim, index)]
slice: x[at_dim(x, dim, slice(start, end, step))]
narrow: np.take(x, np.arange(length) + start, dim)
as_strided:
  x.ravel()[(storage_offset or 0) + np.tensordot(np.array(stride, int), np.indices(size), 1)]
unfold:
  np.moveaxis(np.take(x, np.arange(0, x.shape[dimension] - size + 1, step)[:, None] + np.arange(size),
  dimension), dimension % x.ndim + 1, -1)

# Joining and splitting.
cat, concat, concatenate: np.concatenate(tensors, dim)
stack, _stack: np.stack(tensors, dim)
hstack: np.hstack(tensors)
vstack, row_stack: np.vstack(tensors)
dstack: np.dstack(tensors)
column_stack: np.column_stack(tensors)
block_diag: scipy.linalg.block_diag(*tensors)
flatten_dense_tensors: np.concatenate([it.ravel() for it in tensors])
unbind: list(np.moveaxis(x, dim, 0))
split, unsafe_split:
  np.split(x, np.cumsum(split_size)[:-1] if isinstance(split_size, list) else range(split_size,
  x.shape[dim], split_size), dim)
split_with_sizes, unsafe_split_with_sizes: np.split(x, np.cumsum(split_sizes)[:-1], dim)
chunk, unsafe_chunk: np.split(x, range((side := -(-x.shape[dim] // chunks)), x.shape[dim], side), dim)
tensor_split:
  - np.array_split(x, sections, dim)
  - np.split(x, indices, dim)
  - np.array_split(x, tensor_indices_or_sections.tolist(), dim)
hsplit:
  - np.hsplit(x, sections)
  - np.hsplit(x, indices)
vsplit:
  - np.vsplit(x, sections)
  - np.vsplit(x, indices)
dsplit:
  - np.dsplit(x, sections)
  - np.dsplit(x, indices)
meshgrid:
  - list(np.meshgrid(*tensors, indexing="ij"))
  - list(np.meshgrid(*tensors, indexing=indexing))

# Rearranging.
flip: np.flip(x, tuple(dims))
fliplr: np.fliplr(x)
flipud: np.flipud(x)
roll: np.roll(x, tuple(shifts), axes(dims))
rot90: np.rot90(x, k, dims)
repeat: np.tile(x, repeats)
tile: np.tile(x, dims)
repeat_interleave.self_int, repeat_interleave.self_Tensor: np.repeat(x, repeats, dim)
tril: only_if(x.ndim > 1, np.tril(x, diagonal))
triu: only_if(x.ndim > 1, np.triu(x, diagonal))
diag: np.diag(x, diagonal)
diagflat: np.diagflat(x, offset)
vander: np.vander(x, N, increasing)
one_hot: np.eye(x.max() + 1 if num_classes < 0 else num_classes, dtype=int)[x]
constant_pad_nd: padded_by(x, pad, "constant", value)
pad, F.pad: padded_by(x, pad, mode, value)
reflection_pad1d, reflection_pad2d, reflection_pad3d: padded_by(x, padding, "reflect")
replication_pad1d, replication_pad2d, replication_pad3d: padded_by(x, padding, "replicate")
pixel_shuffle, nn.PixelShuffle:
  np.einsum("...cijhw->...chiwj", x.reshape(*x.shape[:-3], x.shape[-3] // (r := upscale_factor) ** 2,
  r, r, *x.shape[-2:])).reshape(*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r)
pixel_unshuffle, nn.PixelUnshuffle:
  np.einsum("...chiwj->...cijhw", x.reshape(*x.shape[:-2], x.shape[-2] // (r := downscale_factor), r,
  x.shape[-1] // r, r)).reshape(*x.shape[:-3], x.shape[-3] * r**2, x.shape[-2] // r, x.shape[-1] // r)
channel_shuffle, native_channel_shuffle: x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]

# Indexing.
index, _unsafe_index: x[as_index(indices)]
index_select: only_if(x.ndim, np.take(x, np.atleast_1d(index), dim))
gather: x[each_at_dim(index, dim)]
take: np.take(x, index)
take_along_dim: np.take_along_axis(x, indices.ravel() if dim is None else indices, dim)
embedding: only_if(padding_idx is not None, weight[indices])
F.embedding, nn.Embedding: weight[x]
masked_select: (pair := np.broadcast_arrays(x, mask))[0][pair[1] != 0]
masked_fill: np.where(mask, value, x)
masked_scatter:
  written_at(x, (where := np.broadcast_to(mask, x.shape) != 0), source.ravel()[:where.sum()])
index_put, _unsafe_index_put, _index_put_impl: written_at(x, as_index(indices), values, accumulate and "sum")
put: written_at(x.ravel(), index.ravel(), source.ravel(), accumulate and "sum").reshape(x.shape)
index_fill: written_at(x, at_dim(x, dim, index), value)
index_copy: written_at(x, at_dim(x, dim, index), source)
index_add: written_at(x, at_dim(x, dim, index), alpha * source, "sum")
index_reduce: written_at(x, at_dim(x, dim, index), source, reduce, include_self)
scatter:
  - written_at(x, each_at_dim(index, dim), cut_to(src, index))
  - written_at(x, each_at_dim(index, dim), cut_to(src, index), reduce)
  - written_at(x, each_at_dim(index, dim), value)
  - written_at(x, each_at_dim(index, dim), value, reduce)
scatter_add: written_at(x, each_at_dim(index, dim), cut_to(src, index), "sum")
scatter_reduce: written_at(x, each_at_dim(index, dim), cut_to(src, index), reduce, include_self)
select_scatter: written_at(x, at_dim(x, dim, index), src)
slice_scatter: written_at(x, at_dim(x, dim, slice(start, end, step)), src)
diagonal_scatter: written_at(x, on_diagonal(x.shape, offset, dim1, dim2), src)
