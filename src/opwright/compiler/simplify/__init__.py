"""Passes that simplify a body before it is differentiated."""
