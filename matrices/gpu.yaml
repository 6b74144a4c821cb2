description: Every operator and Python call on every CUDA key. It fails where there is no GPU to run on.
operators: ["aten::*", "quantized::*", "torch.*"]
keys: [CUDA, QuantizedCUDA, SparseCUDA, SparseCsrCUDA, NestedTensorCUDA]
dtypes: [float32, float64, float16, bfloat16, int64, uint8, bool, complex64, quint8, qint8]
require_devices: cuda
isolation: batch
exclude:
  - keys: [SparseCUDA, SparseCsrCUDA, NestedTensorCUDA,
           SparsePrivateUse1, SparseCsrPrivateUse1, NestedTensorPrivateUse1]
    dtypes: [float64, float16, bfloat16, int64, uint8, bool, complex64]
    reason: The record, which these cells are merged into, leaves them out.
  - operators: "torch.*"
    dtypes: [float64, float16, bfloat16, int64, uint8, bool, complex64, qint8]
  - operators: "torch.*"
    keys: [SparseCUDA, SparseCsrCUDA, NestedTensorCUDA,
           SparsePrivateUse1, SparseCsrPrivateUse1, NestedTensorPrivateUse1]
