# Why a call fails. The first cause whose `when` holds is the likely one; any other whose `also`
# holds is named beside it. The other files hold remedies, the `setup` of their tests, and any
# causes of their own, which are tried before these.
#
# A cause has:
#   id, summary, text  its name, a short description, and the explanation that is printed
#   headline           the answer's first line, where that of the error's kind would mislead
#   when, also         the conditions under which it is the likely cause, or a second one
#   tell_apart         how the user can recognise it. When two causes are named, both need this
#   upgrade            a sentence that answers "Upgrade?" in place of the record
#   upgrade_helps      with `upgrade`: false sets that field of the JSON, which is otherwise null
#
# A remedy has:
#   causes, when          the causes for which it is offered, and an optional condition
#   first                 a condition under which it comes before the cause's other remedies
#   on_copy               true if its code makes the call on a copy, which an in-place call must not
#   text, code, language  what is printed. `$name` stands for that fact, and `$$` for a dollar
#                         sign. The language defaults to python
#   given                 code that runs before each snippet, after the file's `setup`
#   failing, fails_on     the snippet that raises, and the releases on which it does. `current` is
#                         the installed one, and the only one that has torchvision, torchao and ONNX.
#                         `converters` is that one with ExecuTorch and Core ML Tools
#   fixed, fixed_on       the corrected snippet, which has to contain every line of `code` and is
#                         `code` by default. It runs on `current` and `fails_on`, or on `fixed_on`
#   then                  code that asserts that the result is right
#   untested              in place of the snippets: why none can run
#
# A condition maps facts to regular expressions, all of which have to match in full:
# {key: Meta, name: 'unique.*'}. In a list of expressions, or of mappings, one match is enough.
# `not FACT` negates, '' matches an unknown fact, and `since: '2.13'` holds where the release is
# known to be 2.13 or later. The facts are:
#   `kind`        the error's kind as in explain's JSON, or refused for any other message
#   `wording`     the id of the entry of errors/wordings.json or transforms.json that it matched
#   `op`, `failed_op`  the overload that was called, and the one that failed
#   `namespace`, `local_name`  the parts of op before and after ::
#   `origin`      torch or extension
#   `name`        what people call it: add for aten::add_.Tensor
#   `key`, `layout`, `device`  such as SparseCUDA, sparse and cuda. The layouts are dense,
#                 quantized, sparse, sparse_csr, mkldnn and nested, and for a tensor subclass
#                 torchao, jagged, masked, dtensor or subclass
#   `dtype`, `kernel`  the dtype, and the C++ kernel that the error names
#   `feature`     what else is not supported: per-channel, backward and those of refusals.json
#   `wants`       the dtype, layout or version that the error asks for instead
#   `quantized`   yes or no: whether the failure has to do with quantization
#   `kernels`     the keys that have a kernel, from the error or the record. Any one may match
#   `source`, `library`  the failing line, and the installed package that holds it
#   `release`     the user's torch release
#   `runs_from`, `last_release`  the release that fixes it, and the last with a removed operator
#   `equivalent`, `equivalent_from`  the call of a quantized:: operator that runs, and since when
#   `operator`, `dtype_words`, `example`, `method`  for texts: the operator, function or kernel;
#                 the dtype or "complex numbers"; a failing line; add or mul
#   `under`       the compiler, exporter or transform that raised it, as in explain's JSON
#   `in_place`    yes or no: whether the failing call is known to write into its argument
#   `python_op`   op as Python spells it: torch.ops.aten.sin.default
#   `recorded`    runs, if the record's last verdict on this very call is that it runs
#   `transformed`, `works_on`  passes or fails, if the record has the call under that transform,
#                 and the release in which it passes, unless the user has that one already
#   `clues`       what surrounds the error: python, cpp, compile, old-release, autocast, constructor,
#                 generate, initializer, importing, warn-only, slow-fallback, no-storage.
#                 Any one may match.
#                 The command check adds check, and what it knows of the model:
#                   transformer     it has attention, and no more convolutions than linear layers
#                   reads-weights   its code reads the weight of a quantized layer
#                   traceable       FX can trace it
#                   has:CLASS       it has a module of that class, such as has:ResNet
#                   no-counterpart  the failing layer has no quantized counterpart

- id: no-engine
  when: {kind: no-engine}
  summary: no quantized engine is selected
  text: >-
    No quantized engine is selected, or one that this build lacks for this operator, so quantized
    layers cannot pack their weights. ARM needs qnnpack; fbgemm and x86 need an x86 CPU.
  upgrade: No. The engine is a setting.
  upgrade_helps: false

- id: cpu-fallback
  when: {kind: fallback}
  summary: the call ran on the CPU instead of the device
  text: >-
    This is a warning, and the result is right. The backend has no kernel for $operator, so each
    call copies its tensors to the CPU and back, which is slow.

- id: constant-on-meta
  when:
    - {key: Meta, name: &scalar [local_scalar_dense, item, equal, allclose, is_nonzero], clues: constructor}
    - {kind: meta-value, clues: constructor, source: '.*\.(tolist|numpy)\(.*'}
  also: {key: Meta, name: *scalar, not kind: data-dependent, not clues: [compile, check]}
  summary: a constant was made on the Meta device
  text: >-
    A tensor that the model makes for itself in __init__, such as a list of rates, was read, and it
    is on the Meta device, where it has no data. from_pretrained and init_empty_weights run __init__
    with Meta as the default device, and a checkpoint fills only parameters and buffers.
  tell_apart: the tensor comes from torch.arange, torch.tensor or the like, and not from a checkpoint
  upgrade: No. A Meta tensor has no data in any release.
  upgrade_helps: false

- id: meta-value
  when:
    - {kind: meta-value}
    - {key: Meta, name: [local_scalar_dense, item, copy, equal, allclose, is_nonzero, nonzero, 'unique.*', masked_select, bincount]}
  also: {key: Meta, kind: no-kernel, not clues: compile, not wording: [no-fake-registered, no-fake-kernel, fake-unsupported]}
  summary: a value was read from a Meta tensor
  text: >-
    A value was read from a Meta tensor, which has a shape and no data. Most often the model was
    built on the meta device, or offloaded, and this tensor was not loaded afterwards.
  tell_apart: a parameter or buffer has `is_meta` although you meant to compute with it
  upgrade: No. A Meta tensor has no data in any release.
  upgrade_helps: false

- id: no-meta-kernel
  when: {key: Meta}
  summary: the operator has no Meta kernel
  text: >-
    $operator has no Meta kernel, so PyTorch cannot work out the shape of its result without data.
  tell_apart: you use Meta tensors on purpose, or through torch.compile or torch.export

- id: release-too-new
  when: [{kind: no-operator, last_release: .+}, {wording: removed-function}, {feature: removed}]
  summary: this release is too new
  text: This release of PyTorch is too new for the code. It has removed $operator.

- id: extension-mismatched
  when:
    - {feature: failed-import}
    - {kind: no-operator, namespace: &domain [torchvision, torchaudio], wording: operator-does-not-exist}
    - {kind: no-operator, namespace: *domain, clues: importing}
    - {kind: no-operator, namespace: *domain, library: *domain}
  summary: the extension does not match this torch
  headline: $namespace could not load its compiled operators
  text: >-
    The Python code of $namespace runs, but its compiled library did not load. Nearly always the two
    builds do not match: it was built for another release of torch, or for another CUDA version.
  upgrade: Not torch alone. The two builds must match.
  upgrade_helps: false

- id: extension-not-loaded
  when: {kind: no-operator, not origin: torch}
  summary: an extension is mismatched or not loaded
  text: >-
    The extension that defines $operator is not loaded: it was never imported, or it is mismatched,
    built for another release or build of torch than the installed one.
  upgrade: Not torch alone. The two builds must match.
  upgrade_helps: false

- id: operator-not-in-release
  when: {kind: no-operator, runs_from: ''}
  summary: this release has no such operator
  text: >-
    This release of PyTorch has no $operator. It is too old or too new for the code or the saved
    model, or the name is misspelled.

- id: qparams-of-float
  when: {layout: dense, name: [q_scale, q_zero_point, 'q_per_channel_.*']}
  summary: a float tensor has no scale or zero point
  text: >-
    $name() was called on a float tensor, and only quantized tensors have it. Observers see float
    tensors: a QuantStub quantizes only after convert.
  upgrade: No. A float tensor has no scale in any release.
  upgrade_helps: false

- id: convert-on-gpu
  when:
    - {layout: dense, device: [cuda, mps, xpu], name: [quantize_per_channel, quantize_per_tensor]}
    - {device: [cuda, mps, xpu], origin: torch, namespace: _?quantized, name: .*_prepack.*}
    - {wording: packing-on-gpu}
  summary: convert was called on a model that is on the GPU
  text: >-
    A model was quantized while on the GPU, most often by calling convert after quantization-aware
    training. Fake-quantized training runs on CUDA, but convert and the converted model need the CPU.
  tell_apart: the traceback goes through convert
  upgrade: Not enough. Whichever release you use, the converted model runs on the CPU.
  upgrade_helps: false

- id: quantized-on-gpu
  when:
    - {namespace: _?quantized, not device: [cpu, unknown, '']}
    - {layout: quantized, not device: cpu, kernels: QuantizedCPU}
    - {layout: quantized, not device: cpu, name: ['empty.*', copy, to_copy]}
  also: {layout: quantized, not device: cpu}
  summary: a quantized model is on the GPU
  text: >-
    A quantized model is running on a GPU or another accelerator ($device). PyTorch's quantized
    operators are written for the CPU, and $operator has no $key kernel.
  tell_apart: the converted model or its input was moved off the CPU

- id: missing-quantstub
  when:
    - {layout: dense, namespace: _?quantized, not name: ['.*dynamic.*', '.*pack.*', 'embedding.*']}
    - {layout: dense, name: [int_repr, dequantize, qscheme], runs_from: ''}
    - {layout: dense, origin: torch, kernels: QuantizedCPU, not kernels: [CPU, CUDA], runs_from: ''}
  also: {layout: dense, not key: Meta, namespace: _?quantized, not name: ['.*dynamic.*', '.*pack.*', 'embedding.*']}
  summary: a float tensor was given to a quantized operator (missing QuantStub)
  text: >-
    A float tensor was given to a quantized operator. A QuantStub is missing before it, or the stub
    had no qconfig, so convert left it as it was.
  tell_apart: the input of the failing call has `is_quantized` False
  upgrade: No. The fault is in the model, not in the release.
  upgrade_helps: false

- id: wrong-quantized-dtype
  when:
    - {kind: [refused, dtype], layout: quantized, namespace: _?quantized, dtype: [qint8, qint32]}
    - {wording: wants-quint8}
    - {kind: dtype, dtype: 'qu?int.*', wants: [quint8, qint8, uint8]}
  summary: the quantized operator does not take this dtype
  text: >-
    A quantized operator was given a $dtype input, which it does not take under this engine. Most
    want quint8 activations, and qint8 only for weights.

- id: quantized-call-refused
  when: {kind: refused, layout: quantized, namespace: _?quantized}
  summary: the quantized operator rejects this call
  text: >-
    $operator was reached and rejected the call. The engine, the dtype or the quantization scheme of
    an argument is not one that it supports.

- id: quantized-twice
  when: {layout: quantized, name: ['quantize_per_.*', 'fake_quantize_.*']}
  summary: a tensor was quantized twice
  text: >-
    A tensor that is already quantized was given to an operator that quantizes float tensors. It
    passed two QuantStubs with no DeQuantStub between them, or the input was quantized by hand.
  upgrade: No. The fault is in the model, not in the release.
  upgrade_helps: false

- id: quantized-copy
  when:
    - {layout: quantized, op: 'aten::empty_strided', kind: no-kernel, not source: '.*[\w)\]] ?[-+*/]=? ?[\w(].*'}
    - {layout: quantized, kind: no-kernel, name: 'empty.*', source: '.*\.(to|cpu|cuda)\(.*'}
    - {layout: quantized, failed_op: 'aten::empty.*', kind: no-kernel, name: [to, to_copy]}
  summary: a quantized tensor was copied or moved
  text: >-
    A quantized tensor was copied or moved, as by .cpu() or .to(), which fails up to torch 1.9.
  tell_apart: the last line of your traceback calls .to(), .cpu() or .cuda()
  upgrade: For a copy, yes, to 1.10 or later. For arithmetic, no.

- id: quantized-arithmetic
  when:
    - {layout: quantized, name: [add, mul, cat]}
    - {layout: quantized, op: 'aten::empty_strided', not source: ['.*(\.to|_like)\(.*', '[^+*]* [-/]=? [^+*]*']}
    - {wording: promote-types, name: ''}
    - {layout: quantized, name: empty, source: '.*[\w)\]] ?[+*]=? ?[\w(].*'}
  also: {layout: quantized, name: [empty, empty_strided], source: ''}
  summary: arithmetic on quantized tensors has no output scale
  text: >-
    A quantized tensor was given to a float operator. Plain arithmetic, such as $example, has no
    output scale and zero point, so it cannot run on quantized tensors.
  tell_apart: the last line of your traceback has +, +=, * or torch.cat

- id: missing-dequantstub
  when:
    - {kind: quantized-input}
    - {layout: quantized, name: ['conv(olution|[123_]).*', linear, batch_norm, layer_norm, group_norm, '.*dynamic.*', '.*_loss.*']}
  also: [{wording: promote-types}, {layout: quantized, op: 'aten::mm(\.out)?'}]
  summary: a quantized tensor reached float code (missing DeQuantStub)
  text: >-
    A quantized tensor was given to a float operator or layer. A DeQuantStub is missing before it,
    or the layer should be quantized and convert skipped it.
  tell_apart: the other operand, or the layer's weight, is a float tensor
  upgrade: No. The fault is in the model, not in the release.
  upgrade_helps: false

- id: quantized-into-float
  when: [{layout: quantized}, {kind: dtype, dtype: 'qu?int.*'}]
  also: {wording: empty-strided, op: 'aten::empty_strided', source: ''}
  summary: a quantized tensor was given to a float operator
  text: >-
    A quantized tensor was given to a float operator: $operator does not run on quantized tensors,
    so it needs a DeQuantStub before it.
  tell_apart: the failing call is a function other than +, * or a layer

- id: device-lacks-float64
  when: {kind: dtype, device: [mps, xpu], dtype: [float64, complex128]}
  summary: the GPU has no float64
  text: >-
    Apple's GPUs, and many of Intel's, cannot compute in float64. Such a tensor most often comes from
    NumPy, whose default dtype it is.
  upgrade: No. It is a limit of the hardware.
  upgrade_helps: false

- id: library-refuses
  when: {feature: library-status}
  summary: a CUDA library does not take this call
  text: >-
    One of NVIDIA's libraries does not support this call. Most often the GPU is too old for the
    dtype, as those before Ampere are for bfloat16, or a tensor is not contiguous or is very large.

- id: unsupported-dtype
  when: [{kind: dtype}, {kind: refused, not dtype: [float32, '']}]
  summary: the dtype is not supported
  text: The dtype is unsupported. In this release, $operator does not take $dtype_words.

- id: extension-without-device
  when: {origin: extension, device: [cuda, hip], layout: dense}
  summary: the extension is CPU-only or mismatched
  text: >-
    The installed $namespace has no CUDA kernels. It is a CPU-only build, or mismatched: built for
    another torch or CUDA version than the installed one.
  upgrade: Not torch alone. The two builds must match.
  upgrade_helps: false

- id: release-too-old
  when: {runs_from: .+}
  summary: this release is too old
  text: This release of PyTorch is too old. The record has $operator from $runs_from.

- id: cpu-only-torch
  when: {key: CUDA, name: [empty, empty_strided], clues: python, not clues: cpp}
  also: [{key: CUDA, name: [empty, empty_strided], not clues: cpp}, {wording: dispatch-stub, not clues: cpp}]
  summary: this build of torch is CPU-only
  text: >-
    This build of torch is CPU-only, and something asked it for a CUDA tensor, such as a model that
    was saved on a GPU.
  tell_apart: you use Python, and `torch.version.cuda` is None
  upgrade: No. The build is at fault, not the release.
  upgrade_helps: false

- id: cuda-not-linked
  when: [{key: CUDA, name: [empty, empty_strided]}, {wording: dispatch-stub, key: CUDA}]
  also: {key: CUDA, name: [empty, empty_strided]}
  summary: libtorch's CUDA library is not linked
  text: >-
    libtorch's CUDA library is not linked or not loaded, so no CUDA kernel is registered. Linkers
    drop torch_cuda, because the program uses none of its symbols directly.
  tell_apart: you use libtorch from C++, Rust or Java, and `ldd PROGRAM` shows no libtorch_cuda
  upgrade: No. The build is at fault, not the release.
  upgrade_helps: false

- id: backend-not-loaded
  when: {layout: dense, name: [empty, empty_strided], not device: [cpu, unknown, '']}
  summary: this build has no such backend
  text: >-
    No kernel at all is registered for the $device device. This build of torch lacks the backend,
    or the package that provides it was not imported.
  upgrade: No. The build is at fault, not the release.
  upgrade_helps: false

- id: unnamed-key
  when: {device: unknown}
  summary: the tensor's layout or device has no kernel
  text: >-
    $operator has no kernel for this tensor's layout or device. The release prints no name for the
    key, so print the tensor's `device`, `layout` and `is_quantized` to see which it is.

- id: needs-sparse
  when: {layout: dense, kernels: 'Sparse.*', not kernels: [CPU, CUDA]}
  summary: a dense tensor was given to a sparse operator
  text: $operator has no kernel for the dense layout. It takes sparse tensors only.

- id: no-kernel-for-layout
  when: {layout: [sparse, sparse_csr, mkldnn, nested]}
  summary: no kernel for this layout
  text: $operator has no kernel for the $layout layout ($key).

- id: needs-strided
  when: {feature: layout}
  summary: the call needs a dense tensor
  text: >-
    The call needs the memory of an ordinary dense tensor, and was given a sparse, nested or MKL-DNN
    one. Print each argument's `layout` and `is_nested` to see which it is.
  tell_apart: an argument is not `torch.strided`, or is nested

- id: device-refuses
  when: {wording: free-device, not device: [cpu, '']}
  summary: the device's kernel does not take this call
  text: >-
    The $device backend does not support this call of $operator: its arguments, its sizes or the
    layer as a whole. A fallback variable does not help, since it covers only missing kernels.

- id: no-kernel-for-device
  when: {kind: [no-kernel, backend], key: .+}
  summary: no kernel for this device
  text: $operator has no kernel for the $device device ($key) in this build.

- id: key-missing
  when: {kind: no-kernel}
  summary: no kernel for these tensors
  text: >-
    $operator has no kernel for the layout or device of its arguments. The text stops before it
    says which; paste the whole first sentence.

- id: refused
  when: {}
  summary: the kernel rejects these tensors
  text: A kernel of $operator was reached, and rejected the layout, device or dtype of its arguments.
