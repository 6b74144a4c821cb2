# Calls that meant something else in old releases. Today's formula is not held against those.

- ops: angle
  checks:
    before: "1.8"
    dtypes: [float16, bfloat16, float32, float64, int64, uint8, bool]
    distrusts: {numpy: PyTorch documents that it gave zero for every real number}
- ops: pairwise_distance
  checks: {before: "1.10", distrusts: {numpy: "it reduced dimension 1, and not the last"}}
- ops: [clamp, clip]
  checks: {before: "1.7", fixed: [min, max]}  # A minimum above the maximum had no one meaning.
- ops: slow_conv3d_forward
  checks: {before: "1.11", distrusts: {numpy: it also returned its scratch buffers}}
- ops: _unique2
  checks: {before: "2.2", fixed: return_counts}  # That also filled the inverse.
- ops: [rms_norm, nn.RMSNorm]
  checks:
    before: "2.7"
    dtypes: [float16, bfloat16]
    distrusts: {"wider, finite-differences": "the default eps was that of the input's dtype, as documented"}
- ops: eig
  checks: {results: [0]}  # An eigenvector may have either sign.

# Arguments that later releases added or reject, and that these took for something else.
- ops: [grid_sampler, grid_sampler_2d, _grid_sampler_2d_cpu_fallback]
  checks: {before: "1.8", skip: {options: "there was no bicubic mode, and its number was not rejected"}}
- ops: [grid_sampler_2d, grid_sampler_3d]
  checks: {before: "1.12", private: true}  # Only grid_sampler compared the sizes of the batches.
- ops: [softshrink, nn.Softshrink]
  checks: {before: "2.2", fixed: lambd}

# The kernel reads the buffer of the forward call, which the decomposition then computed anew.
- ops: log_sigmoid_backward
  checks: {before: "2.12", skip: {shapes: "with other shapes, the buffer is not that of the forward call"}}

# These kernels are right, and their decompositions were not.
- ops: lstm
  checks:
    before: "2.13"
    dtypes: [float64, complex64]
    distrusts: {decomposition: it gave the hidden state an extra dimension}
- ops: multilabel_margin_loss_forward
  checks: {before: "2.14", distrusts: {decomposition: it counted the padding of the target as classes}}
- ops: upsample_bicubic2d
  checks: {before: "2.4", dtypes: uint8, distrusts: {decomposition: it rounded at other steps than the kernel}}
- ops: diag_embed
  checks: {before: "2.3", distrusts: {decomposition: it gave another shape if only dim1 was negative}}
- ops: threshold_backward
  checks: {before: "2.2", dtypes: [int64, uint8], distrusts: {decomposition: it turned integers into floats}}

# Their arguments come from the forward call, which left some out on the CPU and not on Meta.
- ops: _scaled_dot_product_flash_attention_backward
  checks: {before: "2.3", keys: Meta, skip: {values: the CPU gets other arguments}}
