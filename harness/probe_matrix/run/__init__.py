"""Probes cells in workers, for the plugin, `record`, `gpu` and `bisect`."""
