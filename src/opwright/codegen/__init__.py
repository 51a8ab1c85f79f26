"""From a spec to C++ text."""
