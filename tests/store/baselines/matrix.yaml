imports: [outlet]
operators: ["outlet::*", aten::add_.Tensor, aten::relu, aten::addmm, aten::flip, aten::q_scale]
keys: [CPU, QuantizedCPU, CUDA]
dtypes: [float32, int64, quint8]
