# Element-wise arithmetic, comparisons, bitwise and complex operators. Most need no recipe.

# Operators that are defined on other dtypes than float32.
- ops: [bitwise_and, bitwise_or, bitwise_xor, bitwise_not, bitwise_left_shift, bitwise_right_shift,
        __and__, __or__, __xor__, __lshift__, __rshift__, gcd, lcm]
  home: {dtype: int64}
- ops: [real, imag, view_as_real, _conj]
  home: {dtype: complex64}
- ops: float_power_  # Its result is always in double precision.
  home: {dtype: float64}

# In place, an integer would promote a bool tensor to a dtype that it cannot hold.
- ops: [add_.Scalar, mul_.Scalar, multiply_.Scalar, bitwise_and_.Scalar, bitwise_or_.Scalar,
        bitwise_xor_.Scalar, __iand__.Scalar, __ior__.Scalar, __ixor__.Scalar]
  alternatives: [{other: true}]
- ops: [clamp_.default, clip_.default, clamp_min_.default, clamp_max_.default]
  alternatives: [{min: false, max: true}]

# A kernel may answer a factor of 1 with a plain copy.
- ops: [mul.Scalar, multiply.Scalar, div.Scalar, div.Scalar_mode, divide.Scalar, divide.Scalar_mode,
        true_divide.Scalar, floor_divide.Scalar]
  args: {other: 3}
- ops: [lt.Scalar, le.Scalar, gt.Scalar, ge.Scalar, less.Scalar, less_equal.Scalar, greater.Scalar,
        greater_equal.Scalar]
  args: {other: 0.5}  # Half of our values are below it.

# Values inside the domain, and none that the operator answers with a plain copy or fill.
- ops: [acosh, arccosh]
  args: {self: {fill: 1.5}}
- ops: [pow, float_power]
  args: {"self, exponent": 2}
- ops: "special_*_polynomial_*"  # A degree below 1 gives 1, whatever `x` is.
  args: {n: {fill: 3}}
- ops: lerp
  args: {weight: 0.5}
- ops: lerp  # This `weight` is an operand, not a parameter.
  args: {weight: {role: carrier}}
- ops: [div, divide]
  args: {rounding_mode: floor}
  alternatives: [{rounding_mode: trunc}, {rounding_mode: null}]
- ops: [clamp, clip]
  args: {min: 0, max: 1}
- ops: [clamp, clip]
  args: {min: {fill: zeros}, max: {fill: ones}}

# The kernels of these layouts take nothing but a number as their second operand.
- ops: [div, divide, true_divide, floor_divide]
  per_key:
    Sparse: {other: {shape: [], role: dense}}
- ops: eq
  per_key:
    Nested: {other: {shape: [], role: dense}}

- ops: where
  per_key:
    Nested: {condition: {dtype: bool, layout: cell}}
- ops: [where.ScalarSelf, where.ScalarOther]  # Before type promotion, the number had to match.
  alternatives: [{"self, other": 0.5}]
- ops: where.Scalar  # Its only tensor is the condition.
  home: {dtype: bool}

- ops: view_as_complex
  per_key:
    Sparse:  # The dimension of the two parts has to be dense.
      self:
        call: to_sparse.sparse_dim
        at: cell
        role: carrier
        args: {self: {dtype: plain}, sparse_dim: 1}

- ops: _masked_scale  # Dropout's backward step on CUDA.
  home: {key: CUDA}
  args: {mask: {dtype: uint8}, scale: 2.0}
