# Matrix products whose operands have 8 bits or fewer, or 2:4 sparsity, in plain tensors.
# The calls that need a GPU follow the checks in PyTorch's source.
- ops: _int_mm
  home: {dtype: int8}
  args: {self: {shape: [32, 32]}, mat2: {shape: [32, 32]}}  # CUDA wants more than 16 rows.
  alternatives: [{mat2: {shape: [32, 32], dtype: int8}}]
- ops: _weight_int8pack_mm
  args:
    self: {shape: [2, 32]}
    mat2: {shape: [16, 32], dtype: int8}
    scales: {shape: [16], role: dense}

# 4-bit weights: 128 features in, 16 out, in groups of 32.
- ops: _convert_weight_to_int4pack_for_cpu
  home: {dtype: int32}
  args: {self: {shape: [16, 128]}, innerKTiles: 2}
- ops: _convert_weight_to_int4pack
  home: {key: CUDA, dtype: uint8}
  args: {self: {shape: [16, 64]}, innerKTiles: 2}
- ops: [_weight_int4pack_mm*, quantized::int4mm_packed_weight_cpu]
  args:
    self: {shape: [2, 128]}
    qGroupSize: 32
    qScaleAndZeros: {shape: [4, 16, 2], role: dense}
- ops: [_weight_int4pack_mm_for_cpu, quantized::int4mm_packed_weight_cpu]
  args: {mat2: {call: _convert_weight_to_int4pack_for_cpu}}
- ops: quantized::int4mm_packed_weight_cpu
  args: {qGroupSize: {data: 32, dtype: int64}}
- ops: _weight_int4pack_mm
  home: {key: CUDA, dtype: bfloat16}
  args: {mat2: {shape: [2, 4, 32, 1], dtype: int32}}  # Any bits are a valid packed weight.
- ops: _weight_int4pack_mm_with_scales_and_zeros
  args:
    mat2: {shape: [16, 16], dtype: int32}
    qScale: {shape: [4, 16], role: dense}
    qZeros: {shape: [4, 16], dtype: int8}
- ops: [_dyn_quant_pack_4bit_weight, _dyn_quant_matmul_4bit]
  args:
    inp: {shape: [2, 32]}
    weights: {shape: [16, 16], dtype: uint8}
    scales_zeros: {shape: [16, 1]}
    packed_weights: {call: _dyn_quant_pack_4bit_weight}
    block_size, in_features: 32
    out_features: 16
- ops: _mixed_dtypes_linear
  home: {key: CUDA, dtype: float16}
  args:
    input: {shape: [64, 64]}
    weight: {shape: [64, 64], dtype: uint8}
    scale: {shape: [64], role: dense}

# Scaled products, of float8 matrices. The right one is column-major.
- ops: [_scaled_mm, _scaled_mm_v2, _scaled_addmm]
  home: {dtype: float8_e4m3fn}
  args:
    self: &matrix {shape: [32, 32]}
    mat2: &columns {call: t, at: cell, role: carrier, args: {self: *matrix}}
    scale_a, scale_b: &unit_scale {data: 1, dtype: float32}
    out_dtype: bfloat16
  outs: {out: {shape: [32, 32], dtype: bfloat16}}
# cuBLAS has no product of two float8_e5m2 matrices, so a gradient meets a float8_e4m3fn weight.
- ops: [_scaled_mm, _scaled_mm_v2]
  alternatives:
    - mat2: &float8_columns
        call: t
        at: cell
        args: {self: &float8 {shape: [32, 32], dtype: float8_e4m3fn}}
- ops: [_scaled_mm_v2, _scaled_addmm]
  args:
    scale_a, scale_b: [*unit_scale]
    recipe_a, recipe_b, swizzle_a, swizzle_b: [0]  # One scale for the tensor, not swizzled.
- ops: _scaled_addmm
  home: {key: CUDA, dtype: bfloat16}
  args:
    mat1: *float8
    mat2: *float8_columns
- ops: [_grouped_mm, _scaled_grouped_mm, _scaled_grouped_mm_v2]
  args:
    self: &groups {shape: [2, 32, 32]}
    mat2: {call: transpose.int, at: cell, role: carrier, args: {self: *groups, dim0: 1, dim1: 2}}
  per_key:
    Quantized, Sparse, SparseCsr, Mkldnn, Nested: {mat2: *groups}
- ops: [_scaled_grouped_mm, _scaled_grouped_mm_v2]
  home: {key: CUDA, dtype: float8_e4m3fn}
  args:
    scale_a, scale_b: &row_scales {shape: [2, 32], fill: ones, dtype: float32}
    out_dtype: bfloat16
- ops: _scaled_grouped_mm_v2
  args:
    scale_a, scale_b: [*row_scales]
    recipe_a, recipe_b: [1]  # A scale for each row.
    swizzle_a, swizzle_b: [0]

# 2:4 sparsity. Every run of four values must have two zeros, which an identity matrix has.
- ops: [_cslt_*, _sparse_semi_structured_*, _to_sparse_semi_structured]
  home: {key: CUDA, dtype: float16}
  args:
    input, dense: {shape: [128, 128], fill: eye}
    dense_B, mat2: {shape: [128, 128]}
    compressed_A: {call: _cslt_compress, at: cell}
    mat1, weight: {shape: [128, 64]}
    mat1_meta, meta: {shape: [128, 8], fill: 17476, dtype: int16}  # 0x4444: the first two of four.
    thread_masks: {call: _sparse_semi_structured_tile, at: cell, pick: 4}
# cuSPARSELt takes a dense operand of 8 bits only in column-major order.
- ops: [_cslt_sparse_mm, _cslt_sparse_mm_search]
  args:
    dense_B: {call: t, at: cell, role: carrier, args: {self: {shape: [128, 128]}}}
  alternatives: [{out_dtype: bfloat16}]  # Not every version returns float8.
- ops: _to_sparse_semi_structured  # It wants exactly two zeros in each run.
  args:
    dense: {call: repeat, role: carrier, args: {self: {data: [[1, 1, 0, 0]]}, repeats: [128, 32]}}
- ops: _sparse_semi_structured_addmm
  args: {input: {shape: [128]}}

# To MXFP8: float8 values, with a scale for each block of 32 along the last dimension.
- ops: [_quantize_tensor, _quantize_tensor_dual]
  home: {key: CUDA, dtype: bfloat16}
  args:
    input: {shape: [128, 128]}
    dim: [0, 1]
    qdata_dtype: float8_e4m3fn
    scaling_type: 3
    scaling_algorithm: 0
    swizzle_type: 1
