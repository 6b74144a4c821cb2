# Reductions, scans, sorting and searching.
sum:
  - np.sum(x)
  - np.sum(x, axes(dim), keepdims=keepdim)
nansum: np.nansum(x, axes(dim), keepdims=keepdim)
mean:
  - np.mean(x)
  - np.mean(x, axes(dim), keepdims=keepdim)
nanmean: np.nanmean(x, axes(dim), keepdims=keepdim)
prod:
  - np.prod(x)
  - np.prod(x, dim, keepdims=keepdim)
all, _is_all_true:
  - np.all(x)
  - np.all(x, tuple(dim) if isinstance(dim, list) else dim, keepdims=keepdim)
any, _is_any_true:
  - np.any(x)
  - np.any(x, tuple(dim) if isinstance(dim, list) else dim, keepdims=keepdim)
count_nonzero: np.sum(x != 0, axes(dim))
amax: np.max(x, axes(dim), keepdims=keepdim)
amin: np.min(x, axes(dim), keepdims=keepdim)
aminmax, _aminmax:
  - (np.min(x, dim, keepdims=keepdim), np.max(x, dim, keepdims=keepdim))
  - (np.min(x), np.max(x))
max:
  - np.max(x)
  - picked_along(x, np.argmax(x, dim), dim, keepdim)
min:
  - np.min(x)
  - picked_along(x, np.argmin(x, dim), dim, keepdim)
argmax: np.argmax(x, dim).reshape(np.max(x, dim, keepdims=keepdim).shape)
argmin: np.argmin(x, dim).reshape(np.min(x, dim, keepdims=keepdim).shape)
logsumexp, special_logsumexp: log_sum_exp(x, axes(dim), keepdim)
var:
  - variance_of(x, None, int(unbiased), False)
  - variance_of(x, dim, int(unbiased), keepdim)
  - variance_of(x, dim, correction, keepdim)
std:
  - np.sqrt(variance_of(x, None, int(unbiased), False))
  - np.sqrt(variance_of(x, dim, int(unbiased), keepdim))
  - np.sqrt(variance_of(x, dim, correction, keepdim))
var_mean:
  - (variance_of(x, None, int(unbiased), False), np.mean(x))
  - (variance_of(x, dim, int(unbiased), keepdim), np.mean(x, axes(dim), keepdims=keepdim))
  - (variance_of(x, dim, correction, keepdim), np.mean(x, axes(dim), keepdims=keepdim))
std_mean:
  - (variance_of(x, None, int(unbiased), False) ** 0.5, np.mean(x))
  - (variance_of(x, dim, int(unbiased), keepdim) ** 0.5, np.mean(x, axes(dim), keepdims=keepdim))
  - (variance_of(x, dim, correction, keepdim) ** 0.5, np.mean(x, axes(dim), keepdims=keepdim))
norm:
  - p_norm(x, p, None, False)
  - p_norm(x, p, axes(dim), keepdim)
linalg_vector_norm: p_norm(x, ord, axes(dim), keepdim)
frobenius_norm: p_norm(x, 2, axes(dim), keepdim)
dist: p_norm(x - other, p, None, False)
sum_to_size:
  np.sum(x, tuple(it for it, side in enumerate([1] * (x.ndim - len(size)) + size) if side == 1))
  .reshape(size)
trace: np.trace(x)
cov: np.cov(x, ddof=correction, fweights=fweights, aweights=aweights)
corrcoef: np.corrcoef(x)
item, _local_scalar_dense: x.item()
numel, sym_numel: x.size
dim: x.ndim
size, sym_size: x.shape[dim]
is_same_size: x.shape == other.shape

# Scans and differences.
cumsum: np.cumsum(x, dim).reshape(x.shape)
cumprod: np.cumprod(x, dim).reshape(x.shape)
logcumsumexp, _logcumsumexp: np.logaddexp.accumulate(x, dim)
cummax, _cummax_helper: running_extreme(x, dim, np.maximum)
cummin, _cummin_helper: running_extreme(x, dim, np.minimum)
diff:
  np.diff(np.concatenate([it for it in (prepend, x, append) if it is not None], dim)
  .astype(bool if cell_dtype == "bool" else x.dtype), n, dim) if n else x
trapezoid, trapz:
  - np.sum(y[at_dim(y, dim, slice(1, None))] + y[at_dim(y, dim, slice(-1))], dim) * dx / 2
  - only_if(x.shape == y.shape and cell_dtype != "bool", np.sum((y[at_dim(y, dim, slice(1, None))] +
    y[at_dim(y, dim, slice(-1))]) * np.diff(x, 1, dim), dim) / 2)
cumulative_trapezoid:
  - np.cumsum(y[at_dim(y, dim, slice(1, None))] + y[at_dim(y, dim, slice(-1))], dim) * dx / 2
  - only_if(x.shape == y.shape and cell_dtype != "bool", np.cumsum((y[at_dim(y, dim, slice(1, None))]
    + y[at_dim(y, dim, slice(-1))]) * np.diff(x, 1, dim), dim) / 2)

# Sorting and searching.
sort: sorted_along(x, dim, descending)
argsort: order_along(x, dim, descending).reshape(x.shape)
msort: np.sort(x, 0)
topk: sorted_along(x, dim, largest, k)
kthvalue: picked_along(x, np.take(order_along(x, dim, False), k - 1, dim), dim, keepdim)
median:
  - np.nan if np.isnan(x).any() else np.sort(x, None)[(x.size - 1) // 2]
  - only_if(x == x, picked_along(x, np.take(order_along(x, dim, False), (x.shape[dim] - 1) // 2, dim),
    dim, keepdim))
nanmedian:
  - np.sort(x, None)[(np.sum(x == x) - 1) // 2]
  - picked_along(x, np.take_along_axis(order_along(x, dim, False), (np.sum(x == x, dim, keepdims=True)
    - 1) // 2, dim).squeeze(dim), dim, keepdim)
quantile: np.quantile(x, q, dim, method=interpolation, keepdims=keepdim)
nanquantile: np.nanquantile(x, q, dim, method=interpolation, keepdims=keepdim)
bucketize:
  only_if(np.diff(boundaries) >= 0, np.searchsorted(boundaries, self, "right" if right else "left")
  .astype("int32" if out_int32 else "int64"))
searchsorted:
  only_if(np.diff(sorted_sequence) >= 0, np.searchsorted(sorted_sequence, self, "right" if right else
  side or "left").astype("int32" if out_int32 else "int64"))
nonzero_static:
  np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]
mode:
  picked_along(x, np.argmax(np.sum(np.expand_dims(x, (axis := dim % x.ndim)) == np.expand_dims(only_if(
  x.shape[dim] < 100 and (x == x).all(), x), axis + 1), axis + 1) * 1e3 - np.argsort(np.argsort(x, dim), dim),
  dim), dim, keepdim)
unique_consecutive, unique_dim_consecutive: runs_of(x, dim, return_inverse, return_counts)
unique_dim:
  only_if(return_inverse in (0, 1) and return_counts in (0, 1) and (x == x).all(), [it.ravel() if place else
  it for place, it in enumerate(np.unique(x, False, True, True, dim))])
hash_tensor:
  only_if(mode == 0 and x.dtype.kind == "f", np.bitwise_xor.reduce(x.view("uint64"), axes(dim), keepdims=keepdim))
_histogramdd_from_bin_cts, _histogramdd_from_bin_tensors:
  np.histogramdd(x.reshape(-1, x.shape[-1]), bins, None, density, weight if weight is None else
  weight.ravel())[0]
_histogramdd_bin_edges: list(np.histogramdd(x.reshape(-1, x.shape[-1]), bins)[1])
_unique: distinct_of(x, return_inverse, False)[:2]
_unique2: distinct_of(x, return_inverse, return_counts)
histogram:
  only_if(np.all(np.diff(bins) > 0) if np.ndim(bins) else np.ptp(x) > 0, np.histogram(x, bins, None,
  density, weight))
segment_reduce:
  np.stack([getattr(np, reduce)(part, 0) for part in np.split(x, np.cumsum(lengths)[:-1])])
isin:
  - np.isin(elements, test_elements, invert=invert)
  - np.isin(element, test_elements, invert=invert)
  - np.isin(elements, test_element, invert=invert)
nonzero, argwhere: np.argwhere(x)
nonzero_numpy: np.nonzero(np.atleast_1d(x))
bincount: np.bincount(x, weights, minlength)
histc: only_if(x.max() > x.min(), np.histogram(x, bins, (min, max) if min != max else None)[0])
