"""Prints a procedure as text, for people and for tests. A value that is used once is printed where it is used."""

from __future__ import annotations

import collections

from opwright.compiler import dependence, ir
from opwright.compiler.ir import Action, Allocate, Block, Buffer, Check, For, Grow, If, Procedure, Role, Store, Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def show(procedure: Procedure) -> str:
    return _Text(procedure).run()


def expression(value: Value) -> str:
    """Of an invariant value."""
    return _Text(Procedure([], Block(), [])).text(value)


class _Text:
    def __init__(self, procedure: Procedure) -> None:
        self.procedure = procedure
        self.lines: list[str] = []
        self._names: dict[Value | Buffer, str] = {}
        self._taken = collections.Counter(tensor.name for tensor in procedure.tensors)
        uses = dependence.use_counts(*procedure.body.statements)
        self._inlined = {value for value in _local_uses(procedure.body) if uses[value] == 1 and _is_pure(value)}

    def run(self) -> str:
        depth = int(bool(self.procedure.items))
        if depth:
            items = (f"{self.name(item)} < {self.text(item.attribute)}" for item in self.procedure.items)
            self.lines.append(f"for each item {', '.join(items)}:")
        self.block(self.procedure.body, depth)
        return "\n".join(self.lines) + "\n"

    def name(self, thing: Value | Buffer) -> str:
        if isinstance(thing, Buffer) and not thing.is_local:
            return _plain(thing.name)
        if thing not in self._names:
            stem = _plain(thing.name) or "v"
            self._taken[stem] += 1
            self._names[thing] = stem if self._taken[stem] == 1 else f"{stem}.{self._taken[stem]}"
        return self._names[thing]

    def text(self, value: Value, nested: bool = False) -> str:
        if value.op == "constant":
            return repr(value.number).lower()
        if value.op == "argument":
            kind, *rest = (_plain(str(part)) for part in value.attribute)
            return rest[0] if kind in ("size", "scalar") else f"{kind}({', '.join(rest)})"
        if not (value.is_invariant or value in self._inlined):
            return self.name(value)
        text = self.operation(value)
        return f"({text})" if nested and (value.op in _INFIX or value.mask) else text

    def operation(self, value: Value) -> str:
        if value.op == "load":
            return self.element(value.attribute, value.args) + self.where(value.mask)
        if value.op in _INFIX:
            return f" {_INFIX[value.op]} ".join(self.text(arg, nested=True) for arg in value.args)
        parts = [*map(self.text, value.args), *([] if value.attribute is None else [str(value.attribute)])]
        op = value.type.value if value.op == "convert" else value.op
        return f"{op}{value.lanes if op in ('ramp', 'lanes_less', 'splat') else ''}({', '.join(parts)})"

    def element(self, buffer: Buffer, index: tuple[Value, ...]) -> str:
        return f"{self.name(buffer)}[{', '.join(map(self.text, index))}]"

    def where(self, mask: Value | None) -> str:
        return f" where {self.text(mask)}" if mask else ""

    def target(self, value: Value) -> str:
        return self.name(value) + (f"<{value.lanes}>" if value.lanes else "")

    def block(self, block: Block, depth: int) -> None:
        for statement in block.statements:
            if isinstance(statement, For):
                self.loop(statement, depth)
            elif isinstance(statement, If):
                self.branch(statement, depth)
            elif statement not in self._inlined:
                self.lines.append("  " * depth + self.simple(statement))

    def simple(self, statement: ir.Statement) -> str:
        match statement:
            case Value():
                operation = self.operation(statement)
                return f"{self.target(statement)} = {operation}"
            case Store(buffer, index, value, combine):
                sign = f"{_INFIX.get(combine, combine)}="
                note = self.where(statement.mask) + " (spills)" * statement.spills
                return f"{self.element(buffer, index)} {sign} {self.text(value)}{note}"
            case Allocate(buffer):
                notes = ", ".join(filter(None, ("doubles" * buffer.doubled, buffer.memory)))
                return f"{buffer.role.value} {self.element(buffer, buffer.shape)}" + (f" ({notes})" if notes else "")
            case Grow(buffer, size):
                return f"grow {self.name(buffer)} to {self.text(size)}"
            case Check(condition, message):
                return f"{'check' if message else 'retry unless'} {self.text(condition)}"
        assert isinstance(statement, Action)
        parts = (*map(self.name, statement.buffers), *map(self.text, statement.args))
        return f"{statement.op}({', '.join(parts)}){self.where(statement.mask)}"

    def branch(self, statement: If, depth: int) -> None:
        heads = f"if {self.text(statement.condition)}:", "else:"
        for head, block in zip(heads, ir.blocks(statement), strict=True):
            if block.statements or block.yields or block is statement.then:
                self.lines.append("  " * depth + head)
                self.block(block, depth + 1)
                for result, value in zip(statement.results, block.yields, strict=True):
                    text = self.text(value)
                    self.lines.append(f"{'  ' * depth}  {self.target(result)} = {text}")

    def loop(self, loop: For, depth: int) -> None:
        indent = "  " * depth
        head = f"for {self.name(loop.index)}" + (f" < {self.text(loop.count)}" if loop.count else "")
        for each in loop.carried:
            initial = self.text(each.initial)
            is_ordered_sum = each.ordered and each.next.op in ("add", "mad")
            order = f" (in {each.stripes} lanes)" if each.stripes else " (ordered)" * is_ordered_sum
            head += f", {self.target(each.value)} = {initial}{order}"
            self._names[each.result] = self.name(each.value)
        if loop.launch:
            head += " in parallel" + f" by teams of {loop.launch.team}" * (loop.launch.team > 1)
            head += "".join(f", sharing {self.name(share.buffer)}" for share in loop.launch.shares)
        self.lines.append(f"{indent}{head}:")
        self.block(loop.body, depth + 1)
        self.lines += [f"{indent}  next {self.name(each.value)} = {self.text(each.next)}" for each in loop.carried]
        self.lines += [f"{indent}  continue if {self.text(loop.proceed)}"] if loop.proceed else []


def _plain(name: str) -> str:
    return name.replace("_ow_", "")


def _is_pure(value: Value) -> bool:
    return value.op != "load" or value.attribute.role is Role.INPUT


def _local_uses(block: Block) -> list[Value]:
    """The operations that are used in their own block."""
    found = []
    for statement in block.statements:
        own = (block, *ir.blocks(statement))
        found += [each for each in ir.operands(statement) if each.block in own and (each.args or each.op == "load")]
        found += [each for inner in ir.blocks(statement) for each in _local_uses(inner)]
    return found
