"""A function made of ATen calls."""

from pathlib import Path

import opwright as ow

ncrelu = ow.load("ncrelu_cpp", [Path(__file__).with_name("ncrelu.cpp")]).forward
