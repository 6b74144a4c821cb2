description: Every operator and Python call on every CUDA key. It fails where there is no GPU to run on.
operators: ["aten::*", "quantized::*", "torch.*"]
keys: [CUDA, QuantizedCUDA, SparseCUDA, SparseCsrCUDA, NestedTensorCUDA]
dtypes: [float32, float64, float16, bfloat16, int64, uint8, bool, complex64, quint8, qint8,
         int8, int32, float8_e4m3fn, float8_e5m2]
require_devices: cuda
isolation: batch
exclude:
  - keys: &layouts [SparseCUDA, SparseCsrCUDA, NestedTensorCUDA,
                    SparsePrivateUse1, SparseCsrPrivateUse1, NestedTensorPrivateUse1]
    dtypes: [float64, float16, bfloat16, int64, uint8, bool, complex64,
             int8, int32, float8_e4m3fn, float8_e5m2]
    reason: The record, which these cells are merged into, leaves them out.
  - operators: "torch.*"
    dtypes: [float64, int64, uint8, bool, complex64, qint8]
  - {operators: "torch.*", keys: *layouts}

  # The last four dtypes are only for the operators that are made for them.
  - {dtypes: int8, except: [_int_mm, "_cslt_*"]}
  - {dtypes: int32, except: ["_convert_weight_to_int4pack*", "_convert_indices_*"]}
  - dtypes: [float8_e4m3fn, float8_e5m2]
    except: ["_scaled_mm*", _scaled_addmm, "_scaled_grouped_mm*", "_cslt_*"]
