# What to call in place of a function that a release removed. causes.yaml describes the fields.

setup: |
  import torch

  A, B = torch.tensor([[2.0, 1.0], [1.0, 3.0]]), torch.tensor([[1.0], [2.0]])
  x = torch.arange(8.0).reshape(2, 4)

causes:
  - id: dynamo-export-removed
    when: {feature: removed, name: dynamo_export}
    summary: this release has no torch.onnx.dynamo_export
    headline: This release has no torch.onnx.dynamo_export
    text: The function was a preview of the new ONNX exporter, and torch 2.9 removed it.
    upgrade: No. It is absent from 2.9 on.
    upgrade_helps: false

  - id: named-tensors-removed
    when: {feature: named-tensors}
    summary: this release has no named tensors
    text: The code gives names to a tensor's dimensions. torch 2.13 removed that feature, and with it $operator.
    upgrade: No. Named tensors are absent from 2.13 on.
    upgrade_helps: false

remedies:
  - id: use-linalg-qr
    causes: &removed [release-too-new, operator-not-in-release]
    when: {op: 'aten::qr'}
    first: {}
    text: Call its replacement.
    code: |
      Q, R = torch.linalg.qr(x)  # for some=False, pass mode="complete"
    fails_on: [current]
    fixed_on: [current, 1.8.1]
    failing: torch.qr(x)
    then: assert torch.allclose(Q @ R, x, atol=1e-5)

  - id: use-linalg-solve
    causes: *removed
    when: {op: 'aten::solve'}
    first: {}
    text: Call its replacement, which takes the arguments in the other order and returns only the solution.
    code: |
      X = torch.linalg.solve(A, B)  # in place of X, LU = torch.solve(B, A)
    fails_on: [current]
    failing: torch.solve(B, A)
    then: assert torch.allclose(A @ X, B)

  - id: use-linalg-lstsq
    causes: *removed
    when: {op: 'aten::lstsq'}
    first: {}
    text: Call its replacement, which takes the arguments in the other order and appends no residuals.
    code: |
      X = torch.linalg.lstsq(A, B).solution  # in place of torch.lstsq(B, A).solution[: A.size(1)]
    fails_on: [current]
    failing: torch.lstsq(B, A)
    then: assert torch.allclose(A @ X, B)

  - id: use-linalg-eig
    causes: *removed
    when: {op: 'aten::eig'}
    first: {}
    text: Call its replacement. It returns complex tensors, and torch.view_as_real(L) gives the old pairs.
    code: |
      L, V = torch.linalg.eig(A)  # in place of torch.eig(A, eigenvectors=True)
    fails_on: [current]
    failing: torch.eig(A)
    then: assert torch.allclose(A.cfloat() @ V, V * L)

  - id: use-linalg-eigh
    causes: *removed
    when: {op: 'aten::symeig'}
    first: {}
    text: Call its replacement. It reads the lower triangle by default, where symeig read the upper.
    code: |
      L, V = torch.linalg.eigh(A, UPLO="U")  # in place of torch.symeig(A, eigenvectors=True)
    fails_on: [current]
    given: whole, A = A, A.triu()
    failing: torch.symeig(A)
    then: assert torch.allclose(whole @ V, V * L)

  - id: use-linalg-cholesky
    causes: *removed
    when: {op: 'aten::cholesky'}
    first: {}
    text: Call its replacement.
    code: |
      L = torch.linalg.cholesky(A)  # for upper=True: L.mH
    fails_on: [current]
    failing: torch.cholesky(A)
    then: assert torch.allclose(L @ L.T, A)

  - id: use-linalg-matrix-rank
    causes: *removed
    when: {op: 'aten::matrix_rank'}
    first: {}
    text: Call its replacement.
    code: |
      rank = torch.linalg.matrix_rank(A)  # for symmetric=True: hermitian=True
    fails_on: [current]
    failing: torch.matrix_rank(A)
    then: assert rank == 2

  - id: use-fft-rfftn
    causes: *removed
    when: {op: 'aten::i?rfft'}
    first: {}
    text: >-
      Use the module torch.fft, which has complex tensors where the old functions had pairs. For
      onesided=False use fftn and ifftn, and for normalized=True pass norm="ortho".
    code: |
      dims = (-2, -1)  # the last signal_ndim dimensions
      y = torch.view_as_real(torch.fft.rfftn(x, dim=dims))  # torch.rfft(x, 2)
      back = torch.fft.irfftn(torch.view_as_complex(y), x.shape[-2:], dims)  # torch.irfft(y, 2)
    fails_on: [current, 1.8.1]
    failing: torch.rfft(x, 2)
    then: assert y.shape == (2, 3, 2) and y[0, 0, 0] == x.sum() and torch.allclose(back, x, atol=1e-5)

  - id: use-fft-fftn
    causes: *removed
    when: {op: 'aten::i?fft'}
    first: {}
    text: torch.fft is now a module, which has complex tensors where the old functions had pairs.
    code: |
      z = torch.view_as_complex(x)
      y = torch.view_as_real(torch.fft.fftn(z, dim=(-2, -1)))  # torch.fft(x, 2). For ifft: ifftn
    fails_on: [current, 1.8.1]
    given: x = x.reshape(2, 2, 2)
    failing: torch.ifft(x, 2)
    then: assert y[0, 0].equal(x.sum((0, 1)))

  - id: use-deterministic-algorithms
    causes: *removed
    when: {name: [set_deterministic, is_deterministic]}
    first: {}
    text: Call its replacement.
    code: |
      torch.use_deterministic_algorithms(True)  # and torch.are_deterministic_algorithms_enabled()
    fails_on: [current]
    failing: torch.set_deterministic(True)
    then: assert torch.are_deterministic_algorithms_enabled()

  - id: use-python-3-names
    causes: *removed
    when: {name: six}
    first: {}
    text: The module only bridged Python 2 and 3. Upgrade the package that imports it, or take its names from Python.
    code: |
      import collections.abc as container_abcs
      from math import inf

      string_classes, int_classes = (str, bytes), int
    fails_on: [current]
    failing: from torch._six import inf
    then: assert torch.full((), inf).isinf() and isinstance("a", string_classes)

  - id: number-the-dimensions
    causes: [named-tensors-removed]
    first: {}
    text: Drop the names, and refer to dimensions by their numbers.
    code: |
      y = x.permute(1, 0)  # in place of x.refine_names("N", "C").align_to("C", "N")
    fails_on: [current]
    failing: x.refine_names("N", "C").align_to("C", "N")
    then: assert y.equal(x.t())
