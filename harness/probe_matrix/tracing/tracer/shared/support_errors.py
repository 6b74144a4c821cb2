"""The exceptions with which PyTorch turns down a tensor's kind, dtype or device."""

# A missing kernel is a RuntimeError or its subclass NotImplementedError. `numpy()` and a few
# kernels' checks raise TypeError. Python code, such as a subclass's, raises the other two.
SUPPORT_ERRORS = (RuntimeError, TypeError, ValueError, AssertionError)
