"""The side of `check` that runs in the script's process. Python 3.8, standard library and torch.

`events` and `script` import no torch. The other modules do, so only `script` and the API load them.
"""
