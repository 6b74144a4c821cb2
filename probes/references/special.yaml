# Special functions. Where PyTorch and SciPy extend one past its domain differently, `only_if` says so.
erf, special_erf: scipy.special.erf(x)
erfc, special_erfc: scipy.special.erfc(x)
special_erfcx: scipy.special.erfcx(x)
erfinv, special_erfinv: scipy.special.erfinv(x)
special_ndtr: scipy.special.ndtr(x)
special_log_ndtr: scipy.special.log_ndtr(x)
special_ndtri: scipy.special.ndtri(x)
special_entr: scipy.special.entr(x)
lgamma, special_gammaln: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x))
digamma, special_digamma, special_psi: scipy.special.digamma(x)
polygamma, special_polygamma: only_if(x > 0, scipy.special.polygamma(n, x))
mvlgamma, special_multigammaln: scipy.special.multigammaln(x, p)
igamma, special_gammainc: scipy.special.gammainc(x, other)
igammac, special_gammaincc: scipy.special.gammaincc(x, other)
special_zeta: only_if(other > 0, scipy.special.zeta(x, other))
i0, special_i0, special_modified_bessel_i0: scipy.special.i0(x)
special_i1, special_modified_bessel_i1: scipy.special.i1(x)
special_i0e: scipy.special.i0e(x)
special_i1e: scipy.special.i1e(x)
special_modified_bessel_k0: scipy.special.k0(x)
special_modified_bessel_k1: scipy.special.k1(x)
special_scaled_modified_bessel_k0: scipy.special.k0e(x)
special_scaled_modified_bessel_k1: scipy.special.k1e(x)
special_bessel_j0: scipy.special.j0(x)
special_bessel_j1: scipy.special.j1(x)
special_bessel_y0: scipy.special.y0(x)
special_bessel_y1: scipy.special.y1(x)
special_spherical_bessel_j0: np.where(np.isinf(x), 0, np.sinc(x / np.pi))
special_airy_ai: scipy.special.airy(x * 1.0)[0]

# Orthogonal polynomials, by their recurrences.
special_chebyshev_polynomial_t: chebyshev(x, n, x)
special_chebyshev_polynomial_u: chebyshev(x, n, 2 * x)
special_chebyshev_polynomial_v: chebyshev(x, n, 2 * x - 1)
special_chebyshev_polynomial_w: chebyshev(x, n, 2 * x + 1)
special_shifted_chebyshev_polynomial_t: chebyshev(2 * x - 1, n, 2 * x - 1)
special_shifted_chebyshev_polynomial_u: chebyshev(2 * x - 1, n, 4 * x - 2)
special_shifted_chebyshev_polynomial_v: chebyshev(2 * x - 1, n, 4 * x - 3)
special_shifted_chebyshev_polynomial_w: chebyshev(2 * x - 1, n, 4 * x - 1)
special_hermite_polynomial_h: "by_recurrence(x, n, 2 * x, lambda k, a, b: 2 * x * a - 2 * k * b)"
special_hermite_polynomial_he: "by_recurrence(x, n, x, lambda k, a, b: x * a - k * b)"
special_laguerre_polynomial_l:
  "by_recurrence(x, n, 1 - x, lambda k, a, b: ((2 * k + 1 - x) * a - k * b) / (k + 1))"
special_legendre_polynomial_p:
  "by_recurrence(x, n, x, lambda k, a, b: ((2 * k + 1) * x * a - k * b) / (k + 1))"
