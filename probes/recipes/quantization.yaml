# aten's operators that make, inspect and imitate quantized tensors.

# From floats to quantized tensors.
- ops: [quantize_per_tensor, quantize_per_tensor_dynamic, quantize_per_channel]
  args:
    dtype: quint8
    scales: &scales {shape: [2], fill: 0.1, dtype: float64}
    zero_points: &zero_points {shape: [2], fill: zeros, dtype: int64}
  # Scales in the input's own dtype tell a refusal of that dtype from a refusal of the mixture.
  alternatives: [{scales: {shape: [2], fill: 0.1, role: dense}}]
- ops: [quantize_per_tensor.tensor_qparams, quantize_per_tensor.tensor_qparams_out]
  args:
    scale: {data: 0.1, dtype: float32}
    zero_point: {data: 0, dtype: int64}
  alternatives: [{scale: {data: 0.1, role: dense}}]
- ops: [_make_per_tensor_quantized_tensor, _make_per_channel_quantized_tensor]
  home: {dtype: uint8}
- ops: _make_per_channel_quantized_tensor
  args: {scale: *scales, zero_point: *zero_points}
# A quantized `out` puts the call on the quantized key, though the input is a plain tensor.
- ops:
    - quantize_per_tensor.out
    - quantize_per_tensor.tensor_qparams_out
    - quantize_per_tensor.tensors_out
    - quantize_per_tensor_dynamic.out
    - quantize_per_channel.out
  per_key:
    Quantized:
      self: &floats {call: dequantize.self, at: cell, role: carrier}
      tensors: [*floats, *floats]
      dtype: cell
- ops: [_make_per_tensor_quantized_tensor.out, _make_per_channel_quantized_tensor.out]
  per_key: {Quantized: {self: {call: int_repr, at: cell, role: carrier}}}

- ops: choose_qparams_optimized
  args: {input: {shape: [8]}, numel: 8, n_bins: 200, ratio: 0.16, bit_width: 4}

# Factories. The dtype argument, not a tensor, selects the quantized key.
- ops: [_empty_affine_quantized, _empty_per_channel_affine_quantized, empty_quantized]
  home: {key: QuantizedCPU}
  args: {scale: 0.1, scales: *scales, zero_points: *zero_points, dtype: cell, device: cell}
- ops: _empty_per_channel_affine_quantized.out
  outs: {out: {axis: 0}}

# Reading a quantized tensor.
- ops: [q_scale, q_zero_point, qscheme, int_repr, dequantize]
  home: {key: QuantizedCPU}
- ops: [q_per_channel_axis, q_per_channel_scales, q_per_channel_zero_points]
  home: {key: QuantizedCPU}
  args: {self: {axis: 0}}

# Fake quantization. Its parameters are float32 whatever the input is, as observers keep them.
- ops: [fake_quantize_per_*, _fake_quantize_*]
  args: {quant_min: 0, quant_max: 255, fake_quant_enabled: &switched_on {data: [1], dtype: int64}}
- ops:
    - fake_quantize_per_tensor_affine.tensor_qparams
    - _fake_quantize_per_tensor_affine_cachemask_tensor_qparams
  args:
    scale: &scale {data: [0.1], dtype: float32}
    zero_point: &zero_point {data: [0], dtype: int32}
- ops: [fake_quantize_per_channel_affine, fake_quantize_per_channel_affine_cachemask]
  args:
    scale: &channel_scales {data: [0.1, 0.1], dtype: float32}
    zero_point: {data: [0, 0], dtype: int32}
  alternatives: [{zero_point: *zero_points}]  # int64 up to 1.9.
- ops: _fake_quantize_learnable_per_tensor_affine
  args: {scale: *scale, zero_point: {data: [0], dtype: float32}}
- ops: _fake_quantize_learnable_per_channel_affine
  args: {scale: *channel_scales, zero_point: {data: [0, 0], dtype: float32}}
- ops: [fake_quantize_per_*_backward, _fake_quantize_*_backward]
  args: {grad: {}}
- ops: [fused_moving_avg_obs_fake_quant, _fused_moving_avg_obs_fq_helper]
  args:
    observer_on, fake_quant_on: *switched_on
    # On CUDA they have the input's dtype.
    running_min: {data: [0], role: carrier}
    running_max: {data: [1], role: carrier}
    scale: *scale
    zero_point: *zero_point
    averaging_const: 0.01
    quant_min, ch_axis: 0
    quant_max: 255
  # As in a model that was cast as a whole.
  alternatives:
    - running_min: {data: [0], role: dense}
      running_max: {data: [1], role: dense}
      scale: {data: [0.1], role: dense}
