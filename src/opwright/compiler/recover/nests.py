"""Finds loops that hold nothing but the next loop, apart from arithmetic and checks."""

from __future__ import annotations

from collections.abc import Iterator

from opwright.compiler import ir
from opwright.compiler.ir import Block, Check, For, If, Role, Statement, Value


def is_passive(statement: Statement) -> bool:
    """Whether it changes nothing, and gives the same wherever it runs."""
    if isinstance(statement, Value):
        return statement.op != "load" or statement.attribute.role is Role.INPUT
    return isinstance(statement, Check | If | For) and all(map(is_passive, ir.walk(statement)[1:]))


def sole(block: Block) -> For | If | None:
    """The one statement of the block that is not passive, if it is a plain loop or a branch with no other arm."""
    active = [each for each in block.statements if not is_passive(each)]
    found = active[0] if len(active) == 1 else None
    if isinstance(found, For):
        return found if is_plain(found) else None
    return found if isinstance(found, If) and not found.results and not found.otherwise.statements else None


def is_plain(loop: For) -> bool:
    return loop.is_counted and not loop.carried and not loop.is_over_threads


def chain(block: Block) -> Iterator[For | If]:
    """The sole statement of the block, then the sole statement of that, and so on."""
    while found := sole(block):
        yield found
        block = ir.blocks(found)[0]
