"""Reads C++ and CUDA into the SSA form. clang decides what the code means; see docs/frontend.md."""
