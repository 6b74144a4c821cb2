# Python calls. They also have the rules of the operator whose recipes they reuse.

- ops: [Tensor.data_ptr, Tensor.const_data_ptr, Tensor.element_size, Tensor.dim_order, Tensor.is_shared,
        "Tensor.*storage*", Tensor.__repr__, Tensor.numpy, Tensor.share_memory_, torch.to_dlpack,
        torch.from_dlpack, Tensor.requires_grad_, Tensor.module_load, Tensor.backward]
  checks: {skip: {all: "the call is about how a tensor is stored, not its values"}}
- ops: Tensor.is_contiguous  # The dispatcher has no such operator until then.
  checks:
    before: "2.12"
    skip: {all: "the call is about how a tensor is stored, not its values"}
- ops: Tensor.new
  checks: {unspecified: the result is uninitialised memory}
- ops: "nnq.*"
  checks: {skip: {all: "a new quantized layer has placeholder weights; its operator is checked"}}
- ops: ["F.adaptive_max_pool?d_with_indices", "F.max_pool?d_with_indices"]
  checks: {defined_by: window_indices}
- ops: [nn.MultiheadAttention, "nn.Transformer*", F.multi_head_attention_forward]
  checks: {skip: {extremes: an infinite query has no defined weights}}

# In half precision, these subtract rounded terms that are several times as large as their result:
# the gradient of a normalisation. That alone takes them up to three times past the dtype's tolerance.
- ops: &cancelling [nn.GroupNorm, nn.LayerNorm, "nn.*InstanceNorm?d"]
  checks: {dtypes: float16, tolerance: 0.02}
- ops: *cancelling
  checks: {dtypes: bfloat16, tolerance: 0.08}
- ops: F.multi_head_attention_forward
  checks:
    dtypes: [float16, bfloat16]
    skip: {backward: "our weights make the scores large, and the query's gradient is rounding noise"}
