"""Describes a call: its arguments, and the code that made it. Nothing here changes the run."""
