"""What the tracer shares with `mending`: the means to look at a model while it runs.

`stack` walks the Python stack, `owners` says whose code a frame is, and `roles` lets a function of
ours be recognised there. `trees` walks nested arguments and results, and `packed` stands in for a
converted layer's weight. Importing them starts no tracing. Nothing that is defined here may be
named in a saved model, so all of it is free to move.
"""
