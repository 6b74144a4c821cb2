"""Reads matrices, rules and recipes, and expands them into the cells that a run probes."""
