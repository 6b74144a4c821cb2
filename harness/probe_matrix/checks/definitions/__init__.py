"""One module for each check. A new module that has a `CHECK` is found without being listed."""
