"""Compiles, exports, batches or differentiates a module, and holds the result against eager's.

Each transform has one module, and `registry.try_under` is the way in. `planning.py` turns a cell's
call into such a module. It alone imports no torch, since `repro` prints what it writes.
"""
