"""Keeps what the calls of the checks returned, and holds a later run against it."""
