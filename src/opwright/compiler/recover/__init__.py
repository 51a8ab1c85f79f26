"""Recovers tensor axes and independent items from code that was written with pointers, launches and plain loops."""
