"""Timers, hardware counters, and recordings of both."""
