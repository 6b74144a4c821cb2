# References that compute something else than the operator does, and so say nothing of it.

# Gradients that are not the derivative of what the call computes, by design.
- ops: ["*fake_quant*", "*_obs_fq_helper*"]
  checks:
    distrusts:
      finite-differences, forward: the gradient passes straight through the rounding
- ops: [linalg_cholesky, linalg_cholesky_ex, cholesky, cholesky_inverse, cholesky_solve, linalg_eigh,
        _linalg_eigh, linalg_eigvalsh, linalg_matrix_sqrth, symeig, torch.lobpcg]
  checks:
    distrusts:
      finite-differences: it reads one triangle, and its gradient has both
- ops: [ctc_loss, _ctc_loss, _ctc_loss_backward, F.ctc_loss, nn.CTCLoss]
  checks:
    distrusts:
      finite-differences, forward: the gradient is right only behind a log_softmax
- ops: ["*_backward", "*_backward_*", "_fused_ada*", "_fused_sgd*", "_cumm??_helper", "_amp_*"]
  checks:
    distrusts:
      finite-differences: its arguments depend on each other, or it is meant to run without autograd
- ops: [F.gaussian_nll_loss, nn.GaussianNLLLoss]
  checks:
    distrusts:
      finite-differences: PyTorch documents that its gradient ignores the clamping of var
- ops: [round, special_round]
  checks:
    distrusts:
      finite-differences: its steps may be finer than those of the estimate

- ops: _reshape_alias
  checks: {distrusts: {finite-differences: its gradient ignores the strides that it is given}}
- ops: [mse_loss_backward, upsample_bilinear2d]
  checks: {dtypes: [int64, uint8], distrusts: {decomposition: it rounds at other steps than the kernel}}
- ops: pairwise_distance
  checks: {dtypes: uint8, distrusts: {numpy: the difference wraps around in an unsigned dtype}}
- ops: [dequantize.self, _compute_linear_combination]
  checks: {dtypes: [complex64, complex128], distrusts: {numpy: it is meant for real numbers}}
- ops: [_reshape_alias, _scaled_dot_product_flash_attention_for_cpu]
  checks: {distrusts: {decomposition: it returns another tensor than the kernel}}
- ops: [atleast_1d.Sequence, atleast_2d.Sequence, atleast_3d.Sequence, stft.default]
  checks: {distrusts: {refs: the Python function has other arguments or results than this overload}}
- ops: [torch.ctc_loss, torch.cosine_embedding_loss, torch.hinge_embedding_loss,
        torch.margin_ranking_loss, torch.triplet_margin_loss, torch.kl_div, torch.binary_cross_entropy_with_logits]
  checks:
    distrusts: {"numpy, decomposition": "these bindings do not reduce by default, unlike their schemas"}

# PyTorch breaks these schemas on purpose, and its compiler knows that.
- ops: ["*batch_norm*", instance_norm]
  checks: {skip: {schema: "it updates the running statistics, which its schema has never said"}}
- ops: [_unsafe_view, "unsafe_split*", lift, _foobar, _lazy_clone]
  checks: {skip: {schema: it hides from autograd that it shares its input's memory}}
- ops: _foreach_norm
  checks: {dtypes: complex64, distrusts: {numpy: "a norm is real, although its dtype argument is complex"}}
- ops: mkldnn_rnn_layer_backward
  checks:
    distrusts: {"wider, wider-carriers": "its workspace is bytes, which only a call in the same dtype can read"}
