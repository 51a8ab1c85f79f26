"""Shipping operators: new projects, wheels, and shared libraries that need no Python."""
