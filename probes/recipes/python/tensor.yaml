# The functions of torch, and the methods and operators of Tensor. Most need no recipe: they take
# the arguments of their operator.

# Operators.
- ops: [Tensor.__radd__, Tensor.__rsub__, Tensor.__rmul__, Tensor.__rtruediv__, Tensor.__rpow__,
        Tensor.__rfloordiv__, Tensor.__rmod__, Tensor.__rand__, Tensor.__ror__, Tensor.__rxor__,
        Tensor.__rlshift__, Tensor.__rrshift__, Tensor.__pow__, Tensor.__ipow__]
  args: {other: 2}
- ops: [Tensor.__add__, Tensor.__sub__, Tensor.__mul__, Tensor.__truediv__, Tensor.__iadd__,
        Tensor.__isub__, Tensor.__imul__, Tensor.__itruediv__, Tensor.__eq__, Tensor.__ne__,
        Tensor.__lt__, Tensor.__le__, Tensor.__gt__, Tensor.__ge__, torch.add, torch.sub, torch.mul,
        torch.div]
  modes: {scalar: {other: 2}}
- ops: ["Tensor.__*and__", "Tensor.__*or__", "Tensor.__*shift__", Tensor.__invert__]
  home: {dtype: int64}
- {ops: [Tensor.__matmul__, Tensor.__imatmul__], like: matmul}
- {ops: Tensor.__rmatmul__, like: matmul, args: {other: {role: dense}}}
- {ops: Tensor.__contains__, args: {other: 1}}
- ops: [Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__complex__, Tensor.item,
        Tensor.is_nonzero, torch.is_nonzero]
  args: {self: {shape: [1, 1], fill: ones}}
- ops: [Tensor.__getitem__, Tensor.__setitem__]
  args: {other: 0, value: 1}
  modes:
    slice: {other: ":1"}
    tensor: {other: {data: [1, 0], dtype: int64}}
    mask: {other: {fill: eye, dtype: bool}}
- {ops: Tensor.T, like: numpy_T}
- {ops: Tensor.H, like: matrix_H}

# Overloads that people use besides the usual one.
- ops: [torch.sum, torch.mean, torch.prod, torch.max, torch.min, torch.median, torch.argmax,
        torch.argmin, torch.any, torch.all, Tensor.sum, Tensor.mean, Tensor.prod, Tensor.max,
        Tensor.min, Tensor.median, Tensor.argmax, Tensor.argmin, Tensor.any, Tensor.all]
  modes: {dim: {dim: 1}}
- ops: [torch.div, Tensor.div]
  modes: {floor: {rounding_mode: floor}, trunc: {rounding_mode: trunc}}
- ops: Tensor.contiguous
  modes: {channels_last: {self: {shape: [2, 3, 4, 4]}, memory_format: channels_last}}
- {ops: [torch.repeat_interleave, Tensor.repeat_interleave], like: repeat_interleave.self_int}
- {ops: [torch.masked_fill, Tensor.masked_fill], like: masked_fill.Scalar}
- {ops: Tensor.masked_fill_, like: masked_fill_.Scalar}
- {ops: torch.fill, like: fill.Scalar}
- {ops: [Tensor.fill_, torch.fill_], like: fill_.Scalar}
- {ops: [torch.pow, Tensor.pow], like: pow.Tensor_Scalar}
- {ops: Tensor.pow_, like: pow_.Scalar}
- {ops: [torch.scatter, Tensor.scatter], like: scatter.src}
- {ops: Tensor.scatter_, like: scatter_.src}
- {ops: Tensor.bernoulli_, like: bernoulli_.float}

# Conversions.
- {ops: Tensor.to, like: to.dtype, args: {dtype: float64}}
- {ops: Tensor.type, signature: [self, dtype], args: {dtype: float64}}
- {ops: [Tensor.to, Tensor.type], alternatives: [{dtype: int32}]}  # MPS has no float64.
- {ops: Tensor.new, signature: [self, size], args: {size: 2}}
- {ops: Tensor.new_tensor, signature: [self, data], args: {data: [1, 2]}}
- {ops: [torch.tensor, torch.as_tensor, torch.asarray, torch.is_tensor, torch.to_dlpack], signature: input}
- {ops: torch.from_dlpack, signature: input}
- {ops: torch.save, signature: [input, f], args: {f: tensor.pt}, alone: true}
- {ops: Tensor.cuda, alone: true}
- ops: [Tensor.xpu, Tensor.ipu, Tensor.mtia]
  skip: it needs another device, whatever the key
- ops: [Tensor.apply_, Tensor.map_, Tensor.map2_, "Tensor.register_*", Tensor.as_subclass]
  skip: it takes a Python function or class, which a recipe cannot make
- {ops: Tensor.index, skip: its arguments are the dimension objects of functorch}
- {ops: torch.set_rng_state, skip: its tensor is the state of a random number generator}

# Written in Python, with other arguments than their operators.
- ops: [torch.atleast_1d, torch.atleast_2d, torch.atleast_3d]
  signature: input
- ops: [torch.block_diag, torch.broadcast_tensors, torch.align_tensors]
  signature: [a, b]
- ops: [torch.cartesian_prod, torch.meshgrid]
  signature: [a, b]
  args: {"a, b": {shape: [2]}}
- {ops: torch.chain_matmul, signature: [a, b, c]}
- {ops: torch.einsum, signature: [equation, a, b]}
- {ops: torch.tensordot, args: {"a, b": {}, dims: 1}}
- {ops: [torch.split, Tensor.split], args: {tensor: {}, "split_size, split_size_or_sections": 1}}
- {ops: [torch.unique, torch.unique_consecutive], signature: input}
- {ops: [torch.lu, Tensor.lu, torch.pca_lowrank], signature: self, args: {self: {fill: spd}}}
- {ops: torch.svd_lowrank, args: {A: {fill: spd}, q: 2}}
- {ops: torch.lobpcg, signature: input, args: {input: {shape: [4, 4], fill: spd}}}
- ops: [torch.stft, Tensor.stft]
  args: {return_complex: true}
- {ops: Tensor.unflatten, args: {dim: 1, sizes: [1, 2]}}
- {ops: Tensor.resize, signature: [self, size], args: {size: 4}}
- {ops: Tensor.resize_as, args: {tensor: {shape: [4]}}}
- {ops: torch.unravel_index, home: {dtype: int64}, args: {indices: {fill: ones}, shape: [2, 2]}}
- ops: Tensor.backward
  args: {self: {call: Tensor.requires_grad_, at: cell, role: carrier, args: {self: {shape: [1, 1]}}}}
- {ops: torch.indices_copy, like: indices, home: {key: SparseCPU}}
- {ops: torch.sparse_coo_tensor, signature: [indices, values, size], like: sparse_coo_tensor.indices_size}
- {ops: [torch.dsmm, torch.spmm], like: mm}
- {ops: torch.hsmm, like: hspmm}
- {ops: torch.saddmm, like: sspaddmm}
