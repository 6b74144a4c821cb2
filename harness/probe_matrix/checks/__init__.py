"""What more is asked of a call that ran. docs/checks.md describes each check for its users.

A check goes from its inputs to its message through these files:

1. `definitions/NAME.py` says which trials it has, and how it wraps the call.
2. `inputs.py` writes the arguments of a trial.
3. `references.py` says what the result is compared with, and writes that call.
4. `experiments.py` puts the two calls side by side.
5. `comparing.py` runs them, in a child of the worker, and says how far they got.
6. `decision.py` turns that into an outcome and a message, with `hearing.py` for each trial.

Nothing here starts a process: `worker/checker.py` does, when the decision asks for an experiment.
"""
