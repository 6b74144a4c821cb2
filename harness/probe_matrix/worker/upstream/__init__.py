"""What PyTorch's own tests say of a call on a backend that the wheel does not contain.

`standing` reads what the tests expect of each of their entries, and `reading` follows the entries'
samples to the overloads that they call. Both run in a process of their own, whose answer `lists`
keeps. `verdict` then holds a cell's call against that answer, and `cells` writes the result.
"""
