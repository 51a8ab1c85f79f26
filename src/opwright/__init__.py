"""Turn C++ or CUDA into a complete PyTorch operator."""
