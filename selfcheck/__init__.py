"""Runs known GPU work under the real tracer, and compares the trace with it."""
