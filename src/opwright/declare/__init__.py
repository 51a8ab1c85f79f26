"""From a Python signature to an immutable spec."""
