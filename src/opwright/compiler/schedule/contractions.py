"""Applies `Contract`. With lanes across items, a product with a shared matrix is a product of two matrices.

In a loop over j around a loop over k, three kinds of term are taken out, to run in blocks of registers:

    sum += w(j, k) * b(k)          before the loops, c = w b; then sum += c[j]
    y[k] += w(j, k) * a(j)         after the loops, c = w' a; then y[k] += c[k]
    dw(j, k) += a(j) * b(k)        after the loops, dw += a b', summed over the lanes

The last two are the backward of the first. Here w and dw are the same for all lanes, and a and b are not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwright.compiler import dependence, ir, ranges, reductions, sizes
from opwright.compiler.copier import Copier
from opwright.compiler.ir import (
    REAL,
    TRUE,
    ZERO,
    Block,
    Buffer,
    Carried,
    Contraction,
    For,
    If,
    Procedure,
    Role,
    Store,
    Value,
)
from opwright.compiler.schedule.lanes import Lanes
from opwright.compiler.schedule.steps import Contract


class Term(NamedTuple):
    product: Value
    columns: For  # the loop over k
    target: Carried | Store
    matrix: Value | Store  # the access to w or to dw
    steps: Contraction
    a: Value | None
    b: Value | None


def find(rows: For, lanes: Lanes) -> list[Term]:
    """The terms that can be taken out of the loop over j."""
    inside = ir.walk(rows)
    if not rows.is_counted or lanes.diverges(rows) or any(isinstance(each, ir.Check | ir.Action) for each in inside):
        return []
    movable, uses, found = dependence.movable(rows), dependence.use_counts(rows), []
    for columns in (each for each in rows.body.statements if isinstance(each, For)):
        if not columns.count or columns.proceed or rows.body.contains(columns.count) or lanes.diverges(columns):
            continue
        sums = (each for each, op in reductions.find(columns).items() if op == "add" and not each.ordered)
        stores = (each for each in columns.body.statements if isinstance(each, Store) and not each.buffer.ordered)
        targets: list[tuple[Carried | Store, Value]] = [(each, reductions.term(each)) for each in sums]
        targets += [(each, each.value) for each in stores if each in movable]
        for target, total in targets:
            for product in _products(total, uses):
                matches = (
                    _match(rows, columns, lanes, movable, target, product, *pair)
                    for pair in (product.args, product.args[::-1])
                )
                found += list(filter(None, matches))[:1]
    return found


def find_large(rows: For, lanes: Lanes, known: sizes.Sizes) -> list[Term]:
    """The same, if the matrices are large enough to gain from it."""
    if known.estimate(rows.count) <= sizes.SHORT or not any(isinstance(each, For) for each in rows.body.statements):
        return []
    terms = find(rows, lanes)
    return terms if any(known.estimate(term.columns.count) > sizes.SHORT for term in terms) else []


def _products(value: Value, uses: dict[Value, int]) -> Iterator[Value]:
    if value.type is REAL and uses[value] == 1:
        yield from [value] if value.op == "mul" else []
        yield from (each for arg in value.args if value.op == "add" for each in _products(arg, uses))


def _match(
    rows: For,
    columns: For,
    lanes: Lanes,
    movable: set[ir.Statement],
    target: Carried | Store,
    product: Value,
    x: Value,
    y: Value,
) -> Term | None:
    def is_of_column(*values: Value) -> bool:
        """Whether they depend on k alone."""
        statements = ir.walk(*dependence.slice_of(columns.body, values))
        used = {*values, *(value for each in statements for value in ir.operands(each))}
        own = {columns.index, *(value for each in statements for value in ir.defined(each))}
        is_pure = all(isinstance(each, Value | If) and (each in movable or not ir.access(each)) for each in statements)
        return is_pure and not any(map(rows.body.contains, used - own))

    def steps_of(access: Value | Store) -> Contraction | None:
        buffer, index = ir.access(access) or (None, ())
        forms, indices = [ranges.terms(value) for value in index], (rows.index, columns.index)
        is_linear = all(value in indices or not rows.body.contains(value) for form in forms for value in form)
        if not buffer or buffer.is_local or buffer.doubled or lanes.varies(*index) or not is_linear:
            return None
        steps = Contraction(*(tuple(form.get(each, 0) for form in forms) for each in indices))
        return steps if all(map(any, steps)) else None

    is_of_row = not columns.body.contains(y) and lanes.varies(y)
    if x.op == "load" and x.attribute.role is Role.INPUT and (steps := steps_of(x)):
        if isinstance(target, Carried) and lanes.varies(y) and is_of_column(y):
            return Term(product, columns, target, x, steps, None, y)
        if isinstance(target, Store) and is_of_row and is_of_column(*target.index):
            return Term(product, columns, target, x, steps, y, None)
    if isinstance(target, Store) and is_of_row and lanes.varies(x) and is_of_column(x) and (steps := steps_of(target)):
        is_contiguous = steps.column_steps == (*[0] * (len(target.index) - 1), 1) and not steps.row_steps[-1]
        is_transposed = steps.row_steps == (*[0] * (len(target.index) - 1), 1) and not steps.column_steps[-1]
        return Term(product, columns, target, target, steps, y, x) if is_contiguous or is_transposed else None
    return None


def apply(procedure: Procedure, steps: Sequence[Contract]) -> Procedure:
    loops = {loop.label: loop for loop in procedure.loops()}
    terms = {loops[step.rows]: find(loops[step.rows], Lanes(loops[step.loop])) for step in steps}
    return _Contract(procedure, terms).run() if terms else procedure


class _Contract(Copier):
    def __init__(self, source: Procedure, terms: dict[For, list[Term]]) -> None:
        super().__init__(source)
        self._terms = terms
        self._products = {term.product for each in terms.values() for term in each}
        self._by_row: dict[Value, Buffer] = {}  # by the product of a sum, its results; by a value a, its values
        self._by_column: dict[Value, Buffer] = {}  # by a value b
        self._rows: list[For] = []

    def operation(self, value: Value) -> Value:
        return ir.constant(-0.0, REAL) if value in self._products else super().operation(value)

    def store(self, store: Store) -> None:
        if not (store.adds and self[store.value] is ir.constant(-0.0, REAL)):
            super().store(store)

    def _array(self, name: str, loop: For) -> Buffer:
        assert loop.count
        return self.builder.allocate(name, REAL, [self.builder.emit("max", self[loop.count], ZERO)], Role.ROW)

    def _at_column(self, term: Term, column: Value, values: Sequence[Value]) -> tuple[Value, ...]:
        self.values[term.columns.index] = column
        self.block(Block(statements=dependence.slice_of(term.columns.body, values)))
        return self.each(values)

    def _act(self, op: str, rows: For, term: Term, buffers: Sequence[Buffer], is_transposed: bool) -> None:
        """The matrix's index is given for j = k = 0."""
        accessed, emit, origin = ir.access(term.matrix), self.builder.emit, []
        assert accessed and rows.count and term.columns.count
        for form in map(ranges.terms, accessed[1]):
            origin.append(ZERO)
            for value in (each for each in form if each not in (rows.index, term.columns.index)):
                origin[-1] = emit("add", origin[-1], emit("mul", self[value], ir.constant(form[value])))
        order = slice(None, None, -1 if is_transposed else 1)
        counts, matrix = self.each((rows.count, term.columns.count))[order], self.buffer(accessed[0])
        operands = (buffers[0], matrix, buffers[1]) if op == "multiply" else (matrix, *buffers[order])
        steps = Contraction(term.steps.column_steps, term.steps.row_steps) if is_transposed else term.steps
        self.builder.act(op, operands, (*counts, *origin), steps)

    def loop(self, source: For) -> For:
        builder, terms = self.builder, self._terms.get(source, [])
        for term in terms:
            if term.a and term.a not in self._by_row:
                self._by_row[term.a] = self._array("left", source)
            if term.b and term.b not in self._by_column:
                array = self._by_column[term.b] = self._array("right", term.columns)
                assert source.count
                with (
                    builder.when(builder.emit("lt", ZERO, self[source.count])),
                    builder.nest(array.shape, "k") as column,
                ):
                    builder.store(array, column, self._at_column(term, column[0], [term.b])[0])
            if term.b and not term.a:
                self._by_row[term.product] = self._array("product", source)
                self._act("multiply", source, term, (self._by_row[term.product], self._by_column[term.b]), False)
        self._rows.append(source)
        loop = super().loop(source)
        self._rows.pop()
        for term in terms:
            self._finish(source, term)
        self._hand_over(source)
        return loop

    def _hand_over(self, columns: For) -> None:
        """After a loop over k, adds the products to its sums, and keeps each a(j)."""
        rows = self._rows[-1] if self._rows else columns
        terms = [term for term in self._terms.get(rows, ()) if term.columns is columns]
        for a in dict.fromkeys(term.a for term in terms if term.a):
            self.builder.store(self._by_row[a], [self[rows.index]], self[a])
        for term in terms:
            if isinstance(term.target, Carried):
                product = self.builder.load(self._by_row[term.product], [self[rows.index]])
                self.values[term.target.result] = self.builder.emit("add", self[term.target.result], product)

    def _finish(self, rows: For, term: Term) -> None:
        builder, store = self.builder, term.target
        if not isinstance(store, Store) or not term.a:
            return
        assert rows.count
        with builder.when(builder.emit("and", store.buffer.needed or TRUE, builder.emit("lt", ZERO, self[rows.count]))):
            if term.b:
                operands = self._by_row[term.a], self._by_column[term.b]
                self._act("outer_add", rows, term, operands, is_transposed=not term.steps.column_steps[-1])
                return
            product = self._array("product", term.columns)
            self._act("multiply", rows, term, (product, self._by_row[term.a]), is_transposed=True)
            with builder.nest(product.shape, "k") as column:
                index = self._at_column(term, column[0], store.index)
                builder.store(self.buffer(store.buffer), index, builder.load(product, column), "add")
