"""Reports each call that cannot run, and gets past it, so that one pass finds them all."""
