"""Schedules for CUDA: which threads run which iterations, and where they keep their values."""
