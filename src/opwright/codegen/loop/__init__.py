"""Prints the procedures of `compiler` as C++ and CUDA."""
