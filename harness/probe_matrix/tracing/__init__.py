"""Runs a model under the tracer, and turns its events into findings and forecasts."""
