"""Checking, benchmarking, diagnosis and packaging."""
