"""Reads loops. One whose number of iterations is known when it starts gets that count, and a plain index."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

from opwright.compiler import ranges
from opwright.compiler.frontend import calls, growth, initialisation, variables
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.memory import MAX_UNROLLED
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import type_of
from opwright.compiler.frontend.values import Cell, Place, Pointer, Refusal, Registers, Scalar, plain
from opwright.compiler.ir import FALSE, ONE, TRUE, ZERO, Value, constant

_MAX_KNOWN_ITERATIONS, _MAX_KNOWN_STATEMENTS = 32, 2000  # of a loop such as `for (k = 16; k > 0; k /= 2)`
_LARGEST = constant(2**63 - 1)
_OMP_FOR = re.compile(r"#[ \t]*pragma[ \t]+omp[ \t]+(parallel[ \t]+)?for\b(.*\\\r?\n)*.*\n(\s*(#|//).*\n)*\s*\Z")


class Parts(NamedTuple):
    test: Node | None
    update: Node | None
    body: Node
    tests_first: bool = True
    declared: Node | None = None  # in the condition


class Counter(NamedTuple):
    """In iteration k the variable is start + k * step."""

    place: Place
    cell: Cell
    start: Value | Pointer
    step: Value
    count: Value  # type: ignore[assignment]
    inputs: set[Hashable]  # what the count depends on, which the loop must not change


def for_loop(context: Context, node: Node) -> None:
    start, parts = _for_parts(node)
    if start:
        context.execute(start)
    key = context.state.key(node)
    counter = None if context.state.knowledge["uncounted", key] else _counter(context, parts)
    if not counter:
        return uncounted(context, key, parts)
    changed: set[Hashable] = set()

    def iterate(index: Value) -> None:
        offset = context.emit("mul", index, counter.step)
        if isinstance(counter.start, Pointer):
            context.state.write(
                counter.cell, context.objects.advance(counter.start, offset, counter.place.type.inner.size)
            )
        else:
            context.state.write(counter.cell, context.emit("add", counter.start, offset))
        with context.state.watch() as seen:
            _iteration(context, lambda: context.execute(parts.body))
        changed.update(seen["written"])
        with context.state.watch() as seen:
            context.unless_left(lambda: _discard(context, parts.update))
        changed.update(seen["written"] - {counter.cell.key})

    counted(context, key, node, counter.count, iterate, counter.cell.name)
    if counter.cell.key in counter.inputs or changed & {counter.cell.key, *counter.inputs}:
        context.state.knowledge.learn(("uncounted", key))
    return None


def _for_parts(node: Node) -> tuple[Node | None, Parts]:
    """libclang leaves out the parts that are empty, so this counts semicolons. In a macro it looks for the bool."""
    *parts, body = node.children
    if any(each.kind == "VAR_DECL" for each in parts):
        raise Refusal("a declaration in the condition of a `for` is not supported. Put it in the body")
    slots: list[Node | None] = [None] * 3
    tests = [i for i, each in enumerate(parts) if each.is_expression and type_of(each).kind == "bool"]
    for i, each in enumerate(parts):
        if len(parts) == 3 or not each.is_expression:
            slots[i] = each
        elif node.text.startswith("for"):
            before = re.sub(r"//.*|/\*(?s:.*?)\*/", "", node.text_between(node.extent[0], each.extent[0]))
            slots[min(before.count(";"), 2)] = each
        elif len(tests) == 1:
            slots[1 + i - tests[0]] = each
        else:
            raise Refusal("this `for` in a macro leaves out its condition. Write `true` there")
    return slots[0], Parts(slots[1], slots[2], body)


def _discard(context: Context, node: Node | None) -> None:
    if node:
        context.evaluate(node, is_discarded=True)


def _iteration(context: Context, run: Callable[[], None]) -> None:
    with context.exit("iteration"):
        run()


def counted(
    context: Context, key: Hashable, node: Node, count: Value, iterate: Callable[[Value], None], name: str
) -> None:
    is_asked = context.state.knowledge["unroll", key] or context.is_stand_in(node)
    if count.number is not None and count.number <= (MAX_UNROLLED if is_asked else 1):
        with context.exit("loop"):
            for index in range(count.number):
                context.unless_left(lambda: iterate(constant(index)))  # noqa: B023
        return
    for function, vector, room in growth.needed(context, key, count):
        given: list[Scalar] = [vector, room]
        pairs = zip(function.arguments, given, strict=True)
        calls.invoke(context, function, [context.temporary(each, type_of(each), value) for each, value in pairs])
    with context.state.loop(key, count, name) as loop, context.exit("loop") as broken:
        loop.is_parallel = _is_omp_for(node)
        _clear_exits(context)
        iterate(loop.index)
        context.locate(node)
        loop.proceed = context.emit("not", plain(broken.content))  # type: ignore[arg-type]


def _clear_exits(context: Context) -> None:
    """An iteration starts only if none has been taken."""
    for each in context.frame.exits:
        if each.flag.content is not FALSE:
            context.state.write(each.flag, FALSE)


def _is_omp_for(node: Node) -> bool:
    """The code means what it does on one thread. The pragma only adds that iterations are independent."""
    if "omp" not in node.memo:
        start = node.extent[0]
        before = node.text_between(start._replace(offset=max(0, start.offset - 400)), start)
        node.memo["omp"] = bool(_OMP_FOR.search(before)) and not re.search(
            r"omp\s+(critical|ordered|atomic\s+[cwr])", node.text
        )
    return bool(node.memo["omp"])


def uncounted(context: Context, key: Hashable, parts: Parts) -> None:
    def test() -> Value:
        if parts.declared:
            variables.declare(context, parts.declared)
        return context.condition(parts.test) if parts.test else TRUE

    def iterate() -> None:
        _iteration(context, lambda: context.execute(parts.body))
        context.unless_left(lambda: _discard(context, parts.update))

    if not context.state.knowledge["unknown", key]:
        if _write_out(context, parts, test, iterate):
            return
        context.state.knowledge.learn(("unknown", key))
    with context.state.loop(key, None) as loop, context.exit("loop") as broken:

        def stop_unless_test() -> None:
            context.state.write(broken, context.emit("not", test()))

        _clear_exits(context)
        if parts.tests_first:
            stop_unless_test()
        context.unless_left(iterate)
        if not parts.tests_first:
            context.unless_left(stop_unless_test)
        loop.proceed = context.emit("not", plain(broken.content))  # type: ignore[arg-type]


def _write_out(context: Context, parts: Parts, test: Callable[[], Value], iterate: Callable[[], None]) -> bool:
    """Runs the loop while its course is the same in every call. False if it is not, or if it is long."""
    size, flags = context.builder.size, [each.flag for each in context.frame.exits]
    with context.exit("loop") as broken:
        for done in range(_MAX_KNOWN_ITERATIONS):
            proceeds = test() if done or parts.tests_first else TRUE
            if proceeds is not TRUE:
                break
            iterate()
            if broken.content is not FALSE:
                # However `do { ... } while (0)` ends, it ends.
                proceeds = FALSE if broken.content is TRUE or (parts.test and parts.test.number == 0) else TRUE
                break
            if context.builder.size - size > _MAX_KNOWN_STATEMENTS:
                break
    for flag in flags if proceeds is not FALSE else ():
        context.state.write(flag, FALSE)
    return proceeds is FALSE


def _counter(context: Context, parts: Parts) -> Counter | None:
    test = parts.test and parts.test.unwrapped()
    if (
        not test
        or not parts.update
        or test.kind != "BINARY_OPERATOR"
        or test.operator not in ("<", "<=", ">", ">=", "!=")
    ):
        return None
    mirrored = test.operator.translate(str.maketrans("<>", "><"))
    left, right = test.operands
    for side, bound, relation in ((left, right, test.operator), (right, left, mirrored)):
        name = side.unwrapped()
        variable = name.referenced if name.kind == "DECL_REF_EXPR" else None
        updates = [each for each in _comma_separated(parts.update) if _mentions(each, variable)]
        if variable in context.frame.variables and len(updates) == 1 and (found := _step(updates[0], variable)):
            exits = any(each.kind in ("BREAK_STMT", "RETURN_STMT") for each in parts.body.descendants())
            return _count(context, side, relation, bound, *found, exits)
    return None


def _count(
    context: Context, side: Node, relation: str, bound: Node, sign: str, amount: Node | None, exits: bool
) -> Counter | None:
    place, compared, emit = context.place(side.unwrapped()), type_of(side), context.emit
    upwards, target = sign == "+", place.pointer.targets[0]
    if relation == "!=" and (amount or exits):
        return None
    if relation != "!=" and upwards != relation.startswith("<"):
        return None
    # Where the counter could wrap around, C++ does not stop.
    could_wrap = compared.is_unsigned and not upwards and (amount or relation != ">")
    is_integer = place.type.kind == compared.kind == "int" and place.type.size >= 4 and not could_wrap
    if not (is_integer or place.type.kind == "pointer") or (amount and type_of(amount).kind != "int"):
        return None
    if len(place.pointer.targets) > 1 or not isinstance(target.storage, Registers) or target.offset.number is None:
        return None
    start = context.objects.load(place)
    with context.state.watch() as seen:
        end, step = context.scalar(bound), context.integer(amount) if amount else ONE
    cell = target.storage.cells[target.offset.number]
    if seen["written"] - seen["made"]:
        seen["read"].add(cell.key)  # which the loop changes
    if isinstance(start, Pointer) and isinstance(end, Pointer):
        first, last = ZERO, context.objects.distance(end, start, place.type.inner.size)
    else:
        first, last = plain(context.convert(start, place.type, compared)), plain(end)  # type: ignore[arg-type]
    if compared.layout == ("int", 8, True):  # beyond 2^63 is as good as 2^63 - 1
        first, last = (
            v if context.integers.is_natural(v) else emit("select", emit("lt", v, ZERO), _LARGEST, v)
            for v in (first, last)
        )
    low, high = (first, last) if upwards else (last, first)
    is_index = all(ranges.is_bounded(each) or context.integers.is_index(each) for each in (low, high))
    if relation.endswith("=") and relation != "!=":
        high = emit("add", high if is_index or compared.size == 4 else emit("min", high, constant(2**63 - 2)), ONE)
    name = cell.name
    if relation == "!=" and not context.state.proves(context.state.prover.difference(high, low)):
        context.builder.check(
            emit("le", low, high), f"the loop over {name} starts beyond its end, so it would never end."
        )
    if not context.state.proves(context.state.prover.difference(step, ONE)):
        if exits:
            seen["read"].add(cell.key)
        ends = emit("or", emit("lt", ZERO, step), emit("le", high, low))
        context.builder.check(ends, f"the loop over {name} has a step of ", step, ", so it would never end.")
    apart = context.state.prover.difference(high, low)
    if step.number and step.number > 0 and apart.keys() <= {()}:
        count = constant(min(max(0, -(-apart.get((), 0) // step.number)), 2**63 - 1))
    elif step is ONE and (low is ZERO or is_index):
        count = high if low is ZERO else context.state.prover.build(context.builder, apart)
    else:
        count = emit("trip_count", low, high, step)
    assert isinstance(start, Value | Pointer)
    return Counter(place, cell, start, step if upwards else emit("neg", step), count, seen["read"])


def _comma_separated(node: Node) -> list[Node]:
    node = node.unwrapped()
    is_comma = node.kind == "BINARY_OPERATOR" and node.operator == ","
    return [each for part in node.operands for each in _comma_separated(part)] if is_comma else [node]


def _mentions(node: Node, variable: Node | None) -> bool:
    return any(each.kind == "DECL_REF_EXPR" and each.referenced is variable for each in node.descendants())


def _step(update: Node, variable: Node | None) -> tuple[str, Node | None] | None:
    """The sign and the amount of ++i, i -= 2 or i = i + 2."""

    def is_variable(node: Node) -> bool:
        return node.unwrapped().kind == "DECL_REF_EXPR" and node.unwrapped().referenced is variable

    if (
        not update.kind.endswith("_OPERATOR")
        or update.kind == "CONDITIONAL_OPERATOR"
        or not is_variable(update.operands[0])
    ):
        return None
    operator, right = update.operator, update.operands[-1].unwrapped()
    if operator.lstrip("x") in ("++", "--"):
        return operator[-1], None
    if (
        operator == "="
        and right.kind == "BINARY_OPERATOR"
        and right.operator in ("+", "-")
        and is_variable(right.operands[0])
    ):
        return right.operator, right.operands[1]
    return (operator[0], update.operands[1]) if operator in ("+=", "-=") else None


def range_for(context: Context, node: Node) -> None:
    """libclang shows the variable, the range and the body. The variable's initialiser reads the hidden iterator."""
    variable, source, body = node.children[-3:]
    for each in node.children[:-3]:
        context.execute(each)
    iterator = next(each.referenced for each in variable.descendants() if each.name.startswith("__begin"))
    assert iterator
    whole = context.place(source)
    start, count = _range(context, whole)

    def iterate(index: Value) -> None:
        type = type_of(iterator)
        place = context.frame.variables[iterator] = context.temporary(iterator, type)
        if isinstance(start, Place):
            context.objects.store(place, context.objects.element(start, index).pointer)
        elif isinstance(start, Pointer):
            context.objects.store(place, context.objects.advance(start, index, type.inner.size))
        else:
            context.objects.store(context.field(place, "value_"), context.emit("add", start, index))
            if any(each.node.name == "table_" for each in type.fields):
                context.objects.store(context.field(place, "table_"), whole.pointer)
        variables.declare(context, variable)
        _iteration(context, lambda: context.execute(body))

    counted(context, context.state.key(node), node, count, iterate, variable.name if isinstance(start, Value) else "")


def _range(context: Context, whole: Place) -> tuple[Place | Pointer | Value, Value]:
    """The array, the first pointer or the first integer, and the count."""
    if whole.type.kind == "array":
        return whole, initialisation.count_of(whole)
    names = {each.node.name for each in whole.type.fields} if context.is_stand_in(whole.type.declaration) else set()

    def read(name: str) -> Value:
        return context.objects.load(context.field(whole, name))  # type: ignore[return-value]

    if "elements_" in names:
        array = context.field(whole, "elements_")
        return array, read("size_") if "size_" in names else initialisation.count_of(array)
    if "end_" in names:
        return read("begin_"), context.emit("sub", read("end_"), read("begin_"))
    if "row_" in names:
        return ZERO, read("size_")
    if "data_" in names:
        return read("data_"), read("size_")
    probe = context.unit.probe(f"({initialisation.spelled(whole.type)}& all) {{ all.begin(); all.end(); }}")
    ends = probe.body.children if probe and probe.body else []
    if not probe or type_of(ends[0]).kind != "pointer":
        raise Refusal(
            f"a range-based `for` over {whole.type.name} needs begin() and end() to be pointers. Use an index"
        )
    with context.call(probe) as frame:
        frame.variables[probe.arguments[0]] = whole
        begin, end = map(context.pointer, ends)
    return begin, context.objects.distance(end, begin, type_of(ends[0]).inner.size)
