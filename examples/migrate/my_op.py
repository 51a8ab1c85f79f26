"""A pybind11 forward and backward pair, made into a complete operator."""

from pathlib import Path
from typing import Annotated

from torch import Tensor

import opwright as ow

ext = ow.load("my_op_api", [Path(__file__).with_name("my_op.cpp")])
lib = ow.Library("migrated")


@lib.wrap(ext.forward)
def my_op(x: Annotated[Tensor, "*s"], y: Annotated[Tensor, "*s"]) -> Annotated[Tensor, "*s"]: ...


@my_op.backward(opaque=True)
def _(grad):
    return ext.backward(grad)
