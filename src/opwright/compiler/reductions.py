"""Finds sums, maxima and their kin, and rewrites each to the one form `next = op(value, term)`.

A reduction can be split over SIMD lanes, and its derivative needs no tape. A *running* sum, whose partial results
are read, is no reduction, but gets the same form so that it can be kept accurate.
"""

from __future__ import annotations

from typing import NamedTuple

from opwright.compiler import dependence, ir
from opwright.compiler.copier import Copier
from opwright.compiler.folding import identity
from opwright.compiler.ir import Carried, For, If, Procedure, Value

EXTREMES = ("max", "min", "fmax", "fmin", "above", "below")
_OPERATIONS = ("add", "and", "or", *EXTREMES)
_COMMUTATIVE = ("add", "and", "or", "max", "min")  # the others prefer their first argument at a tie


def _has_form(loop: For, carried: Carried) -> bool:
    step, value = carried.next, carried.value
    if step.op not in _OPERATIONS or step.block is not loop.body or step.args.count(value) != 1:
        return False
    return step.args[0] is value or step.op in _COMMUTATIVE


def find(loop: For) -> dict[Carried, str]:
    """The reductions of a loop, each with its operation. The position of an extreme counts as one."""
    found = {each: each.reduction for each in loop.carried if each.follows}
    found |= {each.follows: each.follows.next.op for each in found if each.follows}
    if candidates := [each for each in loop.carried if _has_form(loop, each)]:
        uses = dependence.use_counts(loop)
        found |= {each: each.next.op for each in candidates if uses[each.value] == uses[each.next] == 1}
    return found


def running_sums(loop: For) -> list[Carried]:
    """The floating-point sums whose partial results are read, but not by their own terms."""
    sums = [each for each in loop.carried if each.next.op == "add" and each.value.type.is_float]
    reductions = find(loop) if sums else {}
    sums = [each for each in sums if each not in reductions and _has_form(loop, each)]
    return [each for each in sums if term(each) not in dependence.dependents(loop.body, [each.value])]


def term(carried: Carried) -> Value:
    return carried.next.args[carried.next.args[0] is carried.value]


def mark(procedure: Procedure) -> Procedure:
    """Records each reduction in place, so that later passes may change its form."""
    for loop in procedure.loops():
        found = find(loop)
        for each in loop.carried:
            each.reduction = found.get(each, "")
    return procedure


class _Chain(NamedTuple):
    op: str
    links: set[Value]  # the values that the carried one passes through


def isolate(procedure: Procedure) -> Procedure:
    """Runs each iteration from the operation's identity, and combines that with the running value at its end.

    So `if (c) s = s + a - b` becomes `s = s + (c ? a - b : 0)`.
    """
    chains = {
        each: chain
        for loop in procedure.loops()
        for each in loop.carried
        if not (each.ordered or _has_form(loop, each)) and (chain := _chain(loop, each))
    }
    if not chains:
        return procedure
    # A sum through nested loops is isolated from the outside in, one loop at a time.
    outermost = {each: chain for each, chain in chains.items() if not _is_inside(each, chains)}
    isolated = _Isolate(procedure, outermost).run()
    return isolated if len(outermost) == len(chains) else isolate(isolated)


def _is_inside(carried: Carried, chains: dict[Carried, _Chain]) -> bool:
    return any(carried.value in chain.links for other, chain in chains.items() if other is not carried)


class _Isolate(Copier):
    """While a loop's body is copied, `values` has only this iteration's part for each link of a chain."""

    def __init__(self, source: Procedure, chains: dict[Carried, _Chain]) -> None:
        super().__init__(source)
        self._chains = chains
        self._running: dict[Value, tuple[str, Value]] = {}  # for each link, what its part is combined with

    def __getitem__(self, value: Value) -> Value:
        if value in self._running:
            return self.builder.emit(*self._running[value], self.values[value])
        return super().__getitem__(value)

    def passed(self, value: Value, target: Value) -> Value:
        is_link = target in self._running and self._running.get(value) == self._running[target]
        return self.values[value] if is_link else self[value]

    def operation(self, value: Value) -> Value:
        if value not in self._running:
            return super().operation(value)
        args = [self.passed(arg, value) for arg in value.args]
        if value.op == "sub" and args[0] is identity("add", value.type):
            return self.builder.emit("neg", args[1])
        if value.op == "fma":
            return self.builder.emit("add", args[2], self.builder.emit("mul", *args[:2]))
        return self.builder.emit(value.op, *args)

    def body(self, source: For, loop: For) -> None:
        own = [(each, self._chains[each]) for each in source.carried if each in self._chains]
        for each, chain in own:
            self._running.update(dict.fromkeys(chain.links, (chain.op, self[each.value])))
            self.values[each.value] = identity(chain.op, each.value.type)
        self.block(source.body)
        used_later = {value for value in (source.proceed, *(each.next for each in source.carried)) if value}
        self.values.update({value: self[value] for _, chain in own for value in used_later & chain.links})
        for link in (link for _, chain in own for link in chain.links):
            del self._running[link]


def _chain(loop: For, carried: Carried) -> _Chain | None:
    """The operation, if the value passes through no other on its way to the next iteration."""
    makers = {value: each for each in ir.walk(*loop.body.statements) for value in ir.defined(each)}
    inner = {each.value: each for maker in makers.values() if isinstance(maker, For) for each in maker.carried}
    links, terms, steps = {carried.value}, list[Value](), []
    reached = dependence.dependents(loop.body, [carried.value]) if carried.next in makers else set()

    def follow(value: Value, repeats: int) -> bool:
        """Goes from a value back to the carried one."""
        maker = makers.get(value)
        if value in links or value not in reached:
            return value in links
        links.add(value)
        if value in inner:
            return follow(inner[value].initial, repeats) and follow(inner[value].next, 2)
        if isinstance(maker, For):
            return any(each.result is value and follow(each.value, repeats) for each in maker.carried)
        if isinstance(maker, If):
            position = maker.results.index(value)
            return all(follow(block.yields[position], repeats) for block in ir.blocks(maker))
        if value.op == "select":
            return all(follow(arg, repeats) for arg in value.args[1:])
        if value.op == "fma":
            steps.extend(["add"] * repeats)
            terms.extend(value.args[:2])
            return follow(value.args[2], repeats)
        if value.op != "sub" and value.op not in _OPERATIONS:
            return False
        steps.extend(["add" if value.op == "sub" else value.op] * repeats)
        position = value.args[0] not in reached
        terms.append(value.args[not position])
        return (not position or value.op in _COMMUTATIVE) and follow(value.args[position], repeats)

    if not follow(carried.next, 1) or len(set(steps)) != 1 or not reached.isdisjoint(terms):
        return None
    is_float = carried.value.type.is_float
    # Regrouping several maxima would change who gets the gradient of a tie.
    if steps[0] in EXTREMES and is_float and len(steps) > 1:
        return None
    is_running_sum = steps[0] == "add" and is_float
    return _Chain(steps[0], links) if is_running_sum or not _is_read(loop, links) else None


def _is_read(loop: For, links: set[Value]) -> bool:
    """Whether anything but the chain itself uses one of its links."""
    for statement in ir.walk(loop):
        if isinstance(statement, If):
            arms = zip(statement.results, statement.then.yields, statement.otherwise.yields, strict=True)
            used = [statement.condition, *(value for result, *both in arms if result not in links for value in both)]
        elif isinstance(statement, For):
            others = [each for each in statement.carried if each.value not in links]
            used = [value for each in others for value in (each.initial, each.next)]
            used += [value for value in (statement.count, statement.proceed) if value]
        elif isinstance(statement, Value) and statement in links:
            used = list(statement.args[:1]) if statement.op == "select" else []
        else:
            used = ir.operands(statement)
        if not links.isdisjoint(used):
            return True
    return False
