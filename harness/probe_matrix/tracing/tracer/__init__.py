"""The side of `check` that runs in the user's process. Python 3.8, standard library and torch.

`script` and `model` start a `tracing.Tracer`, which sees each call into PyTorch and has `running`
make it. All that it learns leaves as `events`. Imports run down this list:

    transforming  keeps the script's models, and tries them under a transform once it has ended
    detours       runs compiled code and fused layers for real, which watching would change
    keeping       keeps each distinct call for a dry run, with where its tensors would be
    replaying     the dry run itself, in a process of its own
    needs         lists the operators and Python names that the script needs
    failures      reports a failing call, and gets past it with a stand-in
    watching      installs the modes and patches, in every thread that works for a check
    reading       describes a call, its tensors, and the stack that it came from
    shared        the walkers and the packed weight that `mending` uses too

The controller imports `events`, `script` and a few others, which therefore import no torch. For the
same reason, no `__init__.py` here imports anything.
"""
