"""Runs for real the code that a mode would change: compiled functions, and fused layers."""
