# Products, factorisations and Fourier transforms.
mm, bmm: x @ mat2
_int_mm: x @ mat2
mv: x @ vec
matmul, linalg_matmul: x @ other
dot: np.dot(x, tensor)
vdot: np.vdot(x, other)
inner: np.inner(x, other)
outer, ger: np.outer(x, vec2)
kron: np.kron(x, other)
addmm: with_beta(x, beta, alpha * (mat1 @ mat2))
addmv: with_beta(x, beta, alpha * (mat @ vec))
addr: with_beta(x, beta, alpha * np.outer(vec1, vec2))
baddbmm: with_beta(x, beta, alpha * (batch1 @ batch2))
addbmm: with_beta(x, beta, alpha * (batch1 @ batch2).sum(0))
linear, nn.Linear: affine(x @ weight.T, None, bias)
bilinear: affine(np.einsum("...i,oij,...j->...o", input1, weight, input2), None, bias)
tensordot: np.tensordot(x, other, (dims_self, dims_other))
einsum: np.einsum(equation, *tensors)
linalg_vecdot: np.sum(x.conj() * y, dim)
linalg_cross: np.cross(x, other, axis=dim)
cross: np.cross(x, other, axis=x.shape.index(3) if dim is None else dim)
linalg_multi_dot: np.linalg.multi_dot(tensors)
chain_matmul: np.linalg.multi_dot([*matrices, np.eye(matrices[-1].shape[1])])
matrix_power, linalg_matrix_power: np.linalg.matrix_power(x, n)
matrix_exp, linalg_matrix_exp: scipy.linalg.expm(x)
cdist, _cdist_forward: p_norm(x1[..., None, :] - x2[..., None, :, :], p, -1, False)
pdist, _pdist_forward: p_norm(x[:, None] - x, p, -1, False)[np.triu_indices(len(x), 1)]
pairwise_distance: p_norm(x1 - x2 + eps, p, -1, keepdim)

det, linalg_det: np.linalg.det(x)
slogdet, linalg_slogdet: tuple(np.linalg.slogdet(x))
logdet: np.log(np.linalg.det(x))
inverse, linalg_inv: np.linalg.inv(x)
linalg_inv_ex: (np.linalg.inv(x), np.zeros(x.shape[:-2], int))
pinverse: np.linalg.pinv(x, rcond)
linalg_pinv.default: np.linalg.pinv(x, rcond, hermitian)
linalg_solve: only_if(A.ndim == B.ndim, np.linalg.inv(A) @ B if left else B @ np.linalg.inv(A))
linalg_solve_triangular:
  only_if(left and np.isfinite(B).all(), np.linalg.inv(np.where(unitriangular & np.eye(x.shape[-1], dtype=bool), 1,
  np.triu(x) if upper else np.tril(x))) @ B)
_linalg_det: (np.linalg.det(x), *lu_and_pivots(x))
_linalg_slogdet: (*np.linalg.slogdet(x), *lu_and_pivots(x))
linalg_lu_factor: only_if(pivot, lu_and_pivots(x))
linalg_lu_factor_ex: only_if(pivot, (*lu_and_pivots(x), np.zeros(x.shape[:-2], int)))
linalg_lu: only_if(pivot, unpacked_lu(*lu_and_pivots(x)))
lu_unpack: only_if(unpack_data and unpack_pivots, unpacked_lu(LU_data, LU_pivots))
linalg_lu_solve:
  only_if(left and not adjoint, np.linalg.inv(np.linalg.multi_dot(unpacked_lu(LU, pivots))) @ B)
lu_solve: np.linalg.inv(np.linalg.multi_dot(unpacked_lu(LU_data, LU_pivots))) @ x
linalg_ldl_factor: ldl_and_pivots(x)
linalg_ldl_factor_ex: (*ldl_and_pivots(x), 0)
linalg_ldl_solve: np.linalg.inv(unpacked_ldl(LD, pivots)) @ B
linalg_solve_ex: only_if(A.ndim == B.ndim == 2 and left, (np.linalg.inv(A) @ B, 0))
_linalg_solve_ex: only_if(A.ndim == B.ndim == 2 and left, (np.linalg.inv(A) @ B, *lu_and_pivots(A.T), 0))
cholesky_inverse: np.linalg.inv(squared_factor(x, upper))
cholesky_solve: np.linalg.inv(squared_factor(input2, upper)) @ x
_cholesky_solve_helper: np.linalg.inv(squared_factor(A, upper)) @ x
triangular_solve:
  only_if(np.isfinite(x).all() and A.ndim == x.ndim == 2 and not transpose and not unitriangular,
  (np.linalg.inv(np.triu(A) if upper else np.tril(A)) @ x, A))
geqrf: only_if(x.ndim == 2, ((raw := np.linalg.qr(x, "raw"))[0].T, raw[1]))
linalg_householder_product: reflections_of(x, tau)[:, :x.shape[1]]
orgqr: reflections_of(x, input2)[:, :x.shape[1]]
ormqr:
  (reflections_of(x, input2).conj().T if transpose else reflections_of(x, input2)) @ input3 if left
  else input3 @ (reflections_of(x, input2).conj().T if transpose else reflections_of(x, input2))
linalg_matrix_sqrth: ((pair := np.linalg.eigh(x))[1] * pair[0][..., None, :] ** 0.5) @ np.linalg.inv(pair[1])
linalg_polar: only_if(x.ndim == 2, scipy.linalg.polar(x))
_compute_linear_combination: np.tensordot(coefficients, x, 1)
linalg__powsum: only_if(0 < ord < np.inf, np.sum(np.abs(x) ** ord, axes(dim), keepdims=keepdim))
_fft_r2c:
  (np.fft.rfftn if onesided else np.fft.fftn)(x, None, dim, ("backward", "ortho", "forward")[normalization])
linalg_cholesky: cholesky_of(x, upper)
linalg_cholesky_ex: (cholesky_of(x, upper), np.zeros(x.shape[:-2], int))
linalg_eigvalsh: np.linalg.eigvalsh(x, UPLO)
linalg_eigh, _linalg_eigh: tuple(np.linalg.eigh(x, UPLO))
linalg_eigvals, _linalg_eigvals: np.linalg.eigvals(x) + 0j
linalg_eig: tuple(it + 0j for it in np.linalg.eig(x))
linalg_svdvals: np.linalg.svd(x, compute_uv=False)
linalg_svd, _linalg_svd: tuple(np.linalg.svd(x, full_matrices))
linalg_qr: only_if(mode != "r", tuple(np.linalg.qr(x, mode)))
linalg_tensorinv: np.linalg.tensorinv(x, ind)
linalg_tensorsolve: np.linalg.tensorsolve(x, other, dims)
linalg_cond: np.linalg.cond(x, p)
linalg_norm: np.linalg.norm(x, ord, axes(dim), keepdim)
linalg_matrix_norm: np.linalg.norm(x, ord, axes(dim), keepdim)
nuclear_norm:
  - np.linalg.norm(x, "nuc", None, keepdim)
  - np.linalg.norm(x, "nuc", axes(dim), keepdim)

fft_fft: np.fft.fft(x, n, dim, norm)
fft_ifft: np.fft.ifft(x, n, dim, norm)
fft_rfft: np.fft.rfft(x, n, dim, norm)
fft_irfft: np.fft.irfft(x, n, dim, norm)
fft_hfft: np.fft.hfft(x, n, dim, norm)
fft_ihfft: np.fft.ihfft(x, n, dim, norm)
fft_fft2, fft_fftn: transform_of(np.fft.fftn, x, s, dim, norm)
fft_ifft2, fft_ifftn: transform_of(np.fft.ifftn, x, s, dim, norm)
fft_rfft2, fft_rfftn: transform_of(np.fft.rfftn, x, s, dim, norm)
fft_irfft2, fft_irfftn: transform_of(np.fft.irfftn, x, s, dim, norm)
fft_hfft2, fft_hfftn: transform_of(scipy.fft.hfftn, x, s, dim, norm)
fft_ihfft2, fft_ihfftn: transform_of(scipy.fft.ihfftn, x, s, dim, norm)
fft_fftshift: np.fft.fftshift(x, dim)
fft_ifftshift: np.fft.ifftshift(x, dim)
fft_fftfreq: np.fft.fftfreq(n, d)
fft_rfftfreq: np.fft.rfftfreq(n, d)
