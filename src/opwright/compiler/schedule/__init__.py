"""Schedules: the data in `steps`, the passes that choose it, and the passes that apply it."""
