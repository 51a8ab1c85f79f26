"""A CUDA kernel launched with <<<>>>. It builds wherever there is nvcc, and runs where there is a GPU."""

from pathlib import Path

import opwright as ow

square = ow.load("square_cuda", [Path(__file__).with_name("square.cu")]).square
