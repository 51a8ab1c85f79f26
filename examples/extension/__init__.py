"""An extension's CUDA file, used as it is."""
