# What each operator computes, in NumPy and SciPy. docs/contributing.md says how these are written.
# `x` is the first tensor, and other names are the operator's arguments.

# Arithmetic.
add:
  - x + alpha * other
  - x + other
sub, subtract:
  - x - alpha * other
  - x - other
rsub: other - alpha * x
mul, multiply: x * other
div, divide, true_divide:
  - np.true_divide(x, other)
  - np.floor_divide(x, other) if rounding_mode == "floor" else np.true_divide(x, other) if
    rounding_mode is None else np.trunc(quotient(x, other, cell_dtype))
floor_divide: np.floor_divide(x, other)
remainder: np.remainder(x, other)
fmod: np.fmod(x, other)
pow: np.power(x, exponent)
float_power: np.float_power(x, exponent)
neg, negative: np.negative(x)
positive, alias, clone, contiguous, detach, data, lift, lift_fresh, resolve_conj, resolve_neg: x
reciprocal: 1 / x
square: x * x
sqrt: np.sqrt(x)
rsqrt: 1 / np.sqrt(x)
abs, absolute: np.abs(x)
addcmul: x + value * tensor1 * tensor2
addcdiv: x + value * tensor1 / tensor2
lerp: x + (end - x) * weight
hypot: np.hypot(x, other)
ldexp: x * 2.0 ** other
copysign: np.copysign(x, other)
heaviside: np.where(x == 0, values, x > 0)
gcd: np.gcd(x, other)
lcm: np.lcm(x, other)
deg2rad: np.deg2rad(x)
rad2deg: np.rad2deg(x)
frexp: np.frexp(x)
nextafter: np.nextafter(x.astype(cell_dtype), other.astype(cell_dtype))

# Rounding and signs.
ceil: np.ceil(x)
floor: np.floor(x)
trunc, fix: np.trunc(x)
frac: x - np.trunc(x)
round, special_round:
  - np.round(x)
  - np.round(x, decimals)
sign: np.greater(x, 0) * 1 - np.less(x, 0)
sgn: x / np.where(x == 0, 1, np.abs(x)) if np.iscomplexobj(x) else np.greater(x, 0) * 1 - np.less(x, 0)
signbit: np.signbit(x)
clamp, clip: np.minimum(x if min is None else np.maximum(x, min), np.inf if max is None else max)
clamp_min: np.maximum(x, min)
clamp_max: np.minimum(x, max)
maximum, max: np.maximum(x, other)
minimum, min: np.minimum(x, other)
fmax: np.fmax(x, other)
fmin: np.fmin(x, other)
nan_to_num: np.nan_to_num(x.astype(cell_dtype), nan=nan or 0, posinf=posinf, neginf=neginf)

# Comparisons and logic.
eq: np.equal(x, other)
ne, not_equal: np.not_equal(x, other)
lt, less: np.less(x, other)
le, less_equal: np.less_equal(x, other)
gt, greater: np.greater(x, other)
ge, greater_equal: np.greater_equal(x, other)
equal: np.array_equal(x, other)
isclose: np.isclose(x, other, rtol, atol, equal_nan)
allclose: np.allclose(x, other, rtol, atol, equal_nan)
isnan: np.isnan(x)
isinf: np.isinf(x)
isfinite: np.isfinite(x)
isposinf: np.isposinf(x)
isneginf: np.isneginf(x)
isreal: np.isreal(x)
is_nonzero: x.item() != 0
logical_and: np.logical_and(x, other)
logical_or: np.logical_or(x, other)
logical_xor: np.logical_xor(x, other)
logical_not: np.logical_not(x)
bitwise_and, __and__: np.bitwise_and(x, other)
bitwise_or, __or__: np.bitwise_or(x, other)
bitwise_xor, __xor__: np.bitwise_xor(x, other)
bitwise_not: x == 0 if cell_dtype == "bool" else np.invert(x)
bitwise_left_shift, __lshift__: only_if((other >= 0) & (other < 8), np.left_shift(x, other))
bitwise_right_shift, __rshift__: only_if((other >= 0) & (other < 8), np.right_shift(x, other))
where:
  - np.where(condition, self, other)
  - np.nonzero(condition)

# Complex numbers.
real: x.real
imag: x.imag
conj, conj_physical, _conj, _conj_physical: np.conj(x)
angle: np.angle(x) if np.iscomplexobj(x) else np.where(x != x, x, np.pi * (x < 0))
complex: real + 1j * imag
polar: abs * np.exp(1j * angle)
view_as_real: np.stack([x.real, x.imag], -1)
view_as_complex: x[..., 0] + 1j * x[..., 1]

# Exponentials, logarithms and trigonometry.
exp: np.exp(x)
exp2, special_exp2: np.exp2(x)
expm1, special_expm1: np.expm1(x)
log: np.log(x)
log2: np.log2(x)
log10: np.log10(x)
log1p, special_log1p: np.log1p(x)
logaddexp: np.logaddexp(x, other)
logaddexp2: np.logaddexp2(x, other)
sin: np.sin(x)
cos: np.cos(x)
tan: np.tan(x)
sinh: np.sinh(x)
cosh: np.cosh(x)
tanh: np.tanh(x)
asin, arcsin: np.arcsin(x)
acos, arccos: np.arccos(x)
atan, arctan: np.arctan(x)
asinh, arcsinh: np.arcsinh(x)
acosh, arccosh: np.arccosh(x)
atanh, arctanh: np.arctanh(x)
atan2, arctan2: np.arctan2(x, other)
sinc, special_sinc: np.sinc(x)
sigmoid, special_expit: 1 / (1 + np.exp(-x))
logit, special_logit:
  - np.log(x / (1 - x))
  - only_if(0 <= eps <= 0.5, np.log((p := np.clip(x, eps, 1 - eps)) / (1 - p)))
xlogy, special_xlogy: np.where((x == 0) & (other == other), 0, x * np.log(other))
special_xlog1py: np.where((x == 0) & (other == other), 0, x * np.log1p(other))

# Operators of Python, whose second operand is called `other`.
Tensor.__add__, Tensor.__radd__, Tensor.__iadd__: x + other
Tensor.__sub__, Tensor.__isub__: x - other
Tensor.__rsub__: other - x
Tensor.__mul__, Tensor.__rmul__, Tensor.__imul__: x * other
Tensor.__truediv__, Tensor.__itruediv__: np.true_divide(x, other)
Tensor.__rtruediv__: np.true_divide(other, x)
Tensor.__floordiv__, Tensor.__ifloordiv__: np.floor_divide(x, other)
Tensor.__mod__, Tensor.__imod__: np.remainder(x, other)
Tensor.__pow__, Tensor.__ipow__: np.power(x, other)
Tensor.__rpow__: np.power(other, x)
Tensor.__matmul__: x @ other
Tensor.__neg__: np.negative(x)
Tensor.__abs__: np.abs(x)
Tensor.__eq__: np.equal(x, other)
Tensor.__ne__: np.not_equal(x, other)
Tensor.__lt__: np.less(x, other)
Tensor.__le__: np.less_equal(x, other)
Tensor.__gt__: np.greater(x, other)
Tensor.__ge__: np.greater_equal(x, other)
Tensor.__and__, Tensor.__rand__, Tensor.__iand__: np.bitwise_and(x, other)
Tensor.__or__, Tensor.__ror__, Tensor.__ior__: np.bitwise_or(x, other)
Tensor.__xor__, Tensor.__rxor__, Tensor.__ixor__: np.bitwise_xor(x, other)
