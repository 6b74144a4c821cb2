"""Gets calls in front of the tracer, in every thread, and notices the work that escapes it."""
