# Activations, normalisation, convolution, pooling, resampling and losses.
relu, F.relu, nn.ReLU: np.maximum(x, 0)
relu6, F.relu6, nn.ReLU6: np.clip(x, 0, 6)
hardtanh, F.hardtanh, nn.Hardtanh: only_if(min_val <= max_val, np.clip(x, min_val, max_val))
leaky_relu, F.leaky_relu, nn.LeakyReLU: np.where(x > 0, x, x * negative_slope)
prelu, nn.PReLU: np.where(x > 0, x, x * weight.reshape(-1, *[1] * (x.ndim - 2))).reshape(x.shape)
elu: scale * np.where(x > 0, x, alpha * np.expm1(x * input_scale))
F.elu, nn.ELU: np.where(x > 0, x, alpha * np.expm1(x))
celu, F.celu, nn.CELU: np.where(x > 0, x, alpha * np.expm1(x / alpha))
selu, F.selu, nn.SELU: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))
gelu, nn.GELU:
  - x * scipy.special.ndtr(x)
  - x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) if approximate == "tanh" else
    x * scipy.special.ndtr(x)
silu, F.silu, nn.SiLU: x / (1 + np.exp(-x))
mish, F.mish, nn.Mish: x * np.tanh(np.logaddexp(x, 0))
F.sigmoid, nn.Sigmoid: 1 / (1 + np.exp(-x))
F.tanh, nn.Tanh: np.tanh(x)
hardsigmoid, F.hardsigmoid, nn.Hardsigmoid: np.clip(x / 6 + 0.5, 0, 1)
hardswish, F.hardswish, nn.Hardswish: x * np.clip(x / 6 + 0.5, 0, 1)
hardshrink, nn.Hardshrink: np.where(np.abs(x) <= lambd, 0, x)
softshrink, nn.Softshrink: x - np.clip(x, -lambd, lambd)
softplus, nn.Softplus: np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)
threshold, F.threshold, nn.Threshold: np.where(x <= threshold, value, x)
log_sigmoid, nn.LogSigmoid: -np.logaddexp(0, -x)
glu, F.glu, nn.GLU: (halves := np.split(x, 2, dim))[0] / (1 + np.exp(-halves[1]))
softmax, _softmax, special_softmax, F.softmax, nn.Softmax: np.exp(log_softmax_of(x, dim))
log_softmax, _log_softmax, special_log_softmax, F.log_softmax, nn.LogSoftmax: log_softmax_of(x, dim)
dropout, alpha_dropout, feature_dropout, feature_alpha_dropout: only_if(not train or p == 0, x)
nn.Identity: x

layer_norm, F.layer_norm, nn.LayerNorm:
  affine(standardised(x, tuple(range(-np.size(normalized_shape), 0)), eps), weight, bias)
rms_norm, F.rms_norm:
  affine(x / np.sqrt(np.mean(x * x, tuple(range(-np.size(normalized_shape), 0)), keepdims=True)
  + eps), weight, None)
group_norm, F.group_norm, nn.GroupNorm:
  affine(standardised(x.reshape(len(x), num_groups, -1), -1, eps).reshape(x.shape), weight, bias,
  x.ndim - 2)
batch_norm, F.batch_norm, nn.BatchNorm?d:
  affine(standardised(x, (0, *range(2, x.ndim)), eps) if training else
  affine(affine(x, None, -running_mean, x.ndim - 2), (running_var + eps) ** -0.5, None, x.ndim - 2),
  weight, bias, x.ndim - 2)
batch_norm_update_stats: (x.mean((0, *range(2, x.ndim))), x.var((0, *range(2, x.ndim))))
instance_norm:
  only_if(use_input_stats, affine(standardised(x, tuple(range(2, x.ndim)), eps),
  weight, bias, x.ndim - 2))
cosine_similarity:
  only_if(x1.shape == x2.shape, np.sum(x1 * x2, dim) / np.maximum(p_norm(x1, 2, dim, False), eps) /
  np.maximum(p_norm(x2, 2, dim, False), eps))
F.normalize: x / np.maximum(p_norm(x, p, dim, True), eps)
scaled_dot_product_attention:
  np.exp((scores := query @ np.swapaxes(key, -1, -2) * (query.shape[-1] ** -0.5 if scale is None else
  scale) + (np.log(np.tri(query.shape[-2], key.shape[-2])) if is_causal else 0 if attn_mask is None else
  np.log(attn_mask * 1.0) if attn_mask.dtype == bool else attn_mask)) - only_if(np.isfinite(total :=
  log_sum_exp(scores, -1, True)), total)) @ value

nn.Conv?d: only_if(padding_mode == "zeros", convolved(x, weight, bias, stride, padding, dilation, groups))
conv1d, conv2d, conv3d, mkldnn_convolution: convolved(x, weight, bias, stride, padding, dilation, groups)
conv_transpose1d, conv_transpose2d, conv_transpose3d, nn.ConvTranspose?d:
  spread_out(x, weight, bias, stride, padding, output_padding, dilation, groups)
convolution:
  spread_out(x, weight, bias, stride, padding, output_padding, dilation, groups) if transposed else
  convolved(x, weight, bias, stride, padding, dilation, groups)
thnn_conv2d, slow_conv3d, slow_conv3d_forward, _slow_conv2d_forward:
  only_if(list(weight.shape[2:]) == kernel_size, convolved(x, weight, bias, stride, padding))
slow_conv_dilated2d, slow_conv_dilated3d:
  only_if(list(weight.shape[2:]) == kernel_size, convolved(x, weight, bias, stride, padding, dilation))
slow_conv_transpose2d, slow_conv_transpose3d:
  only_if(list(weight.shape[2:]) == kernel_size, spread_out(x, weight, bias, stride, padding,
  output_padding, dilation, 1))

max_pool1d, nn.MaxPool1d: max_pooled(1, x, kernel_size, stride, padding, dilation, ceil_mode)[0]
max_pool2d, nn.MaxPool2d: max_pooled(2, x, kernel_size, stride, padding, dilation, ceil_mode)[0]
max_pool3d, nn.MaxPool3d: max_pooled(3, x, kernel_size, stride, padding, dilation, ceil_mode)[0]
F.max_pool1d: max_pooled(1, x, kernel_size, None, 0, 1, False)[0]
F.max_pool2d: max_pooled(2, x, kernel_size, None, 0, 1, False)[0]
F.max_pool3d: max_pooled(3, x, kernel_size, None, 0, 1, False)[0]
max_pool1d_with_indices: max_pooled(1, x, kernel_size, stride, padding, dilation, ceil_mode)
max_pool2d_with_indices: max_pooled(2, x, kernel_size, stride, padding, dilation, ceil_mode)
max_pool3d_with_indices: max_pooled(3, x, kernel_size, stride, padding, dilation, ceil_mode)
avg_pool1d, nn.AvgPool1d: average_pooled(1, x, [kernel_size, stride, padding], ceil_mode, count_include_pad)
avg_pool2d, nn.AvgPool2d:
  average_pooled(2, x, [kernel_size, stride, padding], ceil_mode, count_include_pad, divisor_override)
avg_pool3d, nn.AvgPool3d:
  average_pooled(3, x, [kernel_size, stride, padding], ceil_mode, count_include_pad, divisor_override)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, _adaptive_avg_pool2d, _adaptive_avg_pool3d:
  adaptively_pooled(x, output_size, np.mean)

upsample_nearest1d.vec, upsample_nearest2d.vec, upsample_nearest3d.vec:
  resampled(x, "nearest", output_size, scale_factors)
upsample_nearest1d, upsample_nearest2d, upsample_nearest3d: resampled(x, "nearest", output_size, None)
_upsample_nearest_exact1d, _upsample_nearest_exact2d, _upsample_nearest_exact3d:
  resampled(x, "nearest-exact", output_size, None)
upsample_linear1d, upsample_bilinear2d, upsample_trilinear3d:
  - resampled(x, "linear", output_size, None, align_corners)
  - resampled(x, "linear", output_size, scale_factors, align_corners)
upsample_bicubic2d:
  - resampled(x, "cubic", output_size, None, align_corners)
  - resampled(x, "cubic", output_size, scale_factors, align_corners)
grid_sampler, grid_sampler_2d, grid_sampler_3d, _grid_sampler_2d_cpu_fallback:
  sampled_at(x, grid, interpolation_mode, padding_mode, align_corners)
F.grid_sample: sampled_at(x, grid, mode, padding_mode, align_corners)

mse_loss, F.mse_loss, nn.MSELoss: reduced((x - target) ** 2, reduction)
l1_loss, F.l1_loss, nn.L1Loss: reduced(np.abs(x - target), reduction)
smooth_l1_loss, F.smooth_l1_loss, nn.SmoothL1Loss:
  reduced(np.where((gap := np.abs(x - target)) < beta, gap**2 / 2 / beta, gap - beta / 2), reduction)
huber_loss, F.huber_loss, nn.HuberLoss:
  reduced(np.where((gap := np.abs(x - target)) < delta, gap**2 / 2, delta * (gap - delta / 2)), reduction)
soft_margin_loss, F.soft_margin_loss: reduced(np.logaddexp(0, -x * target), reduction)
binary_cross_entropy, F.binary_cross_entropy:
  reduced(-affine(target * np.maximum(np.log(x), -100) + (1 - target) * np.maximum(np.log1p(-x), -100),
  weight, None), reduction)
binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits:
  reduced(affine(affine(target, pos_weight, None) * np.logaddexp(0, -x) + (1 - target) * np.logaddexp(0, x),
  weight, None), reduction)
kl_div:
  reduced(np.exp(target) * (target - x) if log_target else np.where(target == 0, 0, target *
  np.log(target)) - target * x, reduction)
margin_ranking_loss: reduced(np.maximum(margin - target * (input1 - input2), 0), reduction)
nll_loss, nll_loss2d, nll_loss_nd, F.nll_loss, nn.NLLLoss: likelihood_loss(x, target, weight, reduction, ignore_index)[0]
cross_entropy_loss, F.cross_entropy, nn.CrossEntropyLoss:
  likelihood_loss(log_softmax_of(x, int(x.ndim > 1)), target, weight, reduction, ignore_index)[0]

_add_relu: np.maximum(x + alpha * other, 0)
hardshrink_backward, softshrink_backward:
  - np.where(np.abs(self) <= lambd, 0, grad_out)
  - np.where(np.abs(self) <= lambd, 0, grad_output)
glu_jvp:
  (gate := 1 / (1 + np.exp(-np.split(x, 2, dim)[1]))) * (step := np.split(dx, 2, dim))[0] + glu *
  (1 - gate) * step[1]
rrelu: only_if(not training, np.where(x > 0, x, x * (lower + upper) / 2))
_masked_softmax:
  only_if(mask.shape == x.shape and mask_type in (None, 2), np.exp(log_softmax_of(np.where(mask,
  -np.inf, x), -1 if dim is None else dim)))
embedding_renorm:
  x * np.where(np.isin(np.arange(len(x)), indices)[:, None] & ((sizes := p_norm(x, norm_type, 1, True))
  > max_norm), max_norm / (sizes + 1e-7), 1)
embedding_bag, _embedding_bag, _embedding_bag_forward_only:
  only_if(not include_last_offset, [np.stack([(np.sum, np.mean, np.max)[mode](bag, 0) for bag in
  np.split(affine(weight[indices], per_sample_weights, None, 1), offsets[1:])])])
_upsample_bilinear2d_aa: smoothly_resampled(x, "linear", output_size, align_corners)
_upsample_bicubic2d_aa: smoothly_resampled(x, "cubic", output_size, align_corners)
_upsample_lanczos2d_aa: smoothly_resampled(x, "lanczos", output_size, align_corners)

# Quantization. A point between two steps may be rounded either way.
fake_quantize_per_tensor_affine: fake_quantized(x, scale, zero_point, quant_min, quant_max)[0]
fake_quantize_per_tensor_affine_cachemask: fake_quantized(x, scale, zero_point, quant_min, quant_max)
fake_quantize_per_channel_affine: fake_quantized(x, scale, zero_point, quant_min, quant_max, axis)[0]
fake_quantize_per_channel_affine_cachemask:
  fake_quantized(x, scale, zero_point, quant_min, quant_max, axis)
_fake_quantize_per_tensor_affine_cachemask_tensor_qparams:
  only_if(fake_quant_enabled, fake_quantized(x, scale, zero_point, quant_min, quant_max))
_fake_quantize_learnable_per_tensor_affine:
  fake_quantized(x, scale, np.rint(zero_point), quant_min, quant_max)[0]
_fake_quantize_learnable_per_channel_affine:
  fake_quantized(x, scale, np.rint(zero_point), quant_min, quant_max, axis)[0]
_weight_int8pack_mm: x @ mat2.T * scales
quantize_per_tensor.default, quantize_per_tensor.tensor_qparams: only_if(scale > 0 and zero_point == 0, x)
quantize_per_channel: only_if(scales.all() and not zero_points.any() and axis < x.ndim, x)

fractional_max_pool2d, fractional_max_pool3d: fractionally_pooled(x, kernel_size, output_size, random_samples)
_masked_softmax_backward:
  np.where(mask, 0, output * (grad_output - np.sum(np.where(mask, 0, grad_output * output), -1 if dim is None
  else dim, keepdims=True)))
_embedding_bag_per_sample_weights_backward:
  only_if(mode == 0 and len(offsets) and offset2bag.ndim, np.sum(grad[np.searchsorted(offsets, np.arange(len(
  indices)), "right") - 1] * weight[indices], 1))
_embedding_bag_dense_backward:
  only_if(mode == 0 and bag_size.ndim and maximum_indices.ndim and not scale_grad_by_freq, written_at(np.zeros((
  num_weights, grad.shape[1])), indices, affine(grad[offset2bag], per_sample_weights, None, 1), "sum"))
_ctc_loss: "[alignment_losses(log_probs, targets, input_lengths, target_lengths, blank)]"
ctc_loss:
  reduced(alignment_losses(log_probs, targets, input_lengths, target_lengths, blank) / np.maximum(
  np.array(target_lengths) * (reduction == 1), 1), reduction)

# Optimizers. These give what is in each list that the call writes to.
_fused_adam_:
  only_if(not amsgrad, [*adam_step([x, grads, exp_avgs, exp_avg_sqs], state_steps, lr, [beta1, beta2,
  weight_decay, eps, maximize], False), max_exp_avg_sqs])
_fused_adamw_:
  only_if(not amsgrad, [*adam_step([x, grads, exp_avgs, exp_avg_sqs], state_steps, lr, [beta1, beta2,
  weight_decay, eps, maximize], True), max_exp_avg_sqs])
_fused_adagrad_: adagrad_step([x, grads, state_sums, state_steps], lr, lr_decay, [weight_decay, eps, maximize])
_fused_sgd_:
  sgd_step([x, grads, momentum_buffer_list], lr, momentum, [weight_decay, dampening, nesterov, maximize,
  is_first_step])

# Other private operators, which do the work of a public one.
fractional_max_pool2d_backward, fractional_max_pool3d_backward:
  only_if(self.ndim == len(kernel_size) + 2 == len(output_size) + 2, written_at(np.zeros((*self.shape[:2],
  self[0, 0].size)), each_at_dim(indices.reshape(*self.shape[:2], -1), 2), grad_output.reshape(
  *self.shape[:2], -1), "sum").reshape(self.shape))
_convolution:
  spread_out(x, weight, bias, stride, padding, output_padding, dilation, groups) if transposed else
  convolved(x, weight, bias, stride, padding, dilation, groups)
_convolution_mode: convolved(x, weight, bias, stride, padding, dilation, groups)
_sparse_mm.default: sparse @ dense
_sparse_addmm: with_beta(x, beta, alpha * (mat1 @ mat2))
_weight_norm: v * g / p_norm(v, 2, tuple(it for it in range(v.ndim) if it != dim), True)
_jagged_to_padded_dense_forward:
  np.stack([padded_by(rows[:max_lengths[0]].T, [0, max_lengths[0] - len(rows[:max_lengths[0]])], "constant",
  padding_value).T for rows in np.split(values, offsets[0][1:-1])])
_padded_dense_to_jagged_forward:
  np.concatenate([rows[:count] for rows, count in zip(dense, np.diff(offsets[0]))])[:total_L]
