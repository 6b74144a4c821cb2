description: What `probe-matrix record` probes in each release.
operators: ["aten::*", "quantized::*", "torch.*"]
keys:
  [CPU, CUDA, MPS, XPU, QuantizedCPU, QuantizedCUDA, SparseCPU, SparseCUDA, SparseCsrCPU,
   SparseCsrCUDA, MkldnnCPU, NestedTensorCPU, NestedTensorCUDA, Lazy, Meta,
   Jagged, MaskedTensor, DTensor, torchao.Int8Tensor, torchao.Float8Tensor,
   torchao.IntxUnpackedToInt8Tensor, torchao.NF4Tensor]
dtypes: [float32, float64, float16, bfloat16, int64, uint8, bool, complex64, quint8, qint8]
isolation: batch
timeout: 10
exclude:
  - keys: [SparseCPU, SparseCUDA, SparseCsrCPU, SparseCsrCUDA, MkldnnCPU, NestedTensorCPU,
           NestedTensorCUDA, Lazy, Meta]
    dtypes: [float64, float16, bfloat16, int64, uint8, bool, complex64]
    reason: The record has to stay small enough to ship.
  - keys: &subclasses [Jagged, MaskedTensor, DTensor, torchao.Int8Tensor, torchao.Float8Tensor,
                       torchao.IntxUnpackedToInt8Tensor, torchao.NF4Tensor]
    dtypes: [float64, float16, bfloat16, int64, uint8, bool, complex64]
  - {operators: ["quantized::*", "nnq.*"], keys: *subclasses}
  - operators: "torch.*"
    dtypes: [float64, uint8, bool, complex64, qint8]
    reason: A Python call takes the same path for these, and its operators are probed with them.
  - operators: "torch.*"
    keys: [CUDA, MPS, XPU]
    dtypes: int64
  - operators: "torch.*"
    keys: [SparseCUDA, SparseCsrCUDA, NestedTensorCUDA, Lazy, Meta,
           torchao.IntxUnpackedToInt8Tensor, torchao.NF4Tensor]
