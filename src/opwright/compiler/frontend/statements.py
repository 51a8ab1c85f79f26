"""Reads statements."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from opwright.compiler.frontend import calls, loops, variables
from opwright.compiler.frontend.context import Context
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.frontend.types import type_of
from opwright.compiler.frontend.values import Refusal
from opwright.compiler.ir import FALSE, TRUE, Value, constant

_REMEDIES = {
    "GOTO_STMT": "`goto` is not supported. Write `break`, `continue` or `return`",
    "CXX_TRY_STMT": "`try` is not supported. Test the condition with `if`",
    "ASM_STMT": "inline assembly is not supported. Write it as C++",
    **dict.fromkeys(("CASE_STMT", "DEFAULT_STMT"), "a `case` inside another statement is not supported. Move it out"),
}


def execute(context: Context, node: Node) -> None:
    match node.kind:
        case _ if node.is_expression:
            context.evaluate(node, is_discarded=True)
        case "COMPOUND_STMT" | "UNEXPOSED_STMT" | "LABEL_STMT" | "NULL_STMT":  # the second has an attribute or a pragma
            _sequence(context, [each for each in node.children if each.is_statement])
        case "DECL_STMT":
            for each in node.children:
                variables.declare(context, each)
        case "IF_STMT":
            _if(context, node)
        case "SWITCH_STMT":
            _switch(context, node)
        case "FOR_STMT":
            loops.for_loop(context, node)
        case "CXX_FOR_RANGE_STMT":
            loops.range_for(context, node)
        case "WHILE_STMT":
            *declared, test, body = node.children
            loops.uncounted(context, context.state.key(node), loops.Parts(test, None, body, True, *declared))
        case "DO_STMT":
            body, test = node.children
            loops.uncounted(context, context.state.key(node), loops.Parts(test, None, body, False))
        case "BREAK_STMT":
            context.leave("loop", "switch")
        case "CONTINUE_STMT":
            context.leave("iteration")
        case "RETURN_STMT":
            for each in node.operands:
                calls.give_back(context, each)
            context.leave("function")
        case _:
            raise Refusal(_REMEDIES.get(node.kind, "this statement is not supported in a loop body"))


def _sequence(context: Context, nodes: Sequence[Node]) -> None:
    flag = context.frame.exits[-1].flag
    for position, node in enumerate(nodes):
        if flag.content is not FALSE:
            return context.unless_left(functools.partial(_sequence, context, nodes[position:]))
        context.execute(node)
    return None


def _head(context: Context, node: Node) -> list[Node]:
    """Runs what is declared in the brackets of an `if` or a `switch`. Returns the condition and what follows it."""
    declared = [each for each in node.children if each.kind == "VAR_DECL"]
    parts = [each for each in node.children if each.kind != "VAR_DECL"]
    between = re.sub(r"//.*|/\*(?s:.*?)\*/", "", node.text_between(parts[0].extent[1], parts[1].extent[0]))
    is_condition = parts[0].is_expression and (node.kind == "SWITCH_STMT" or type_of(parts[0]).kind == "bool")
    if len(parts) > (3 if node.kind == "IF_STMT" else 2) or not is_condition or between.strip().startswith(";"):
        context.execute(parts.pop(0))
    for each in declared:
        variables.declare(context, each)
    return parts


def _if(context: Context, node: Node) -> None:
    test, then, *otherwise = _head(context, node)
    is_constexpr = node.memo.setdefault(
        "constexpr",
        test.number if type_of(test).kind == "bool" and re.match(r"if\s+constexpr", node.text[:20]) else None,
    )
    condition = context.condition(test) if is_constexpr is None else TRUE if is_constexpr else FALSE
    context.state.branch(condition, lambda: context.execute(then), lambda: _sequence(context, otherwise))
    context.locate(node)


def _switch(context: Context, node: Node) -> None:
    """Each run of statements after a label is entered through its label, or from the run before it."""
    test, body = _head(context, node)
    selector, emit = context.integer(test), context.emit
    runs: list[tuple[list[Value | None], list[Node]]] = []
    for statement in body.children if body.kind == "COMPOUND_STMT" else [body]:
        labels: list[Value | None] = []
        while statement.kind in ("CASE_STMT", "DEFAULT_STMT"):
            *values, statement = statement.children
            if len(values) > 1:
                raise Refusal("a range of cases is not supported. List them")
            labels.append(emit("eq", selector, constant(values[0].number)) if values else None)
        if labels:
            runs.append((labels, []))
        runs[-1][1].append(statement) if runs else context.execute(statement) if statement.kind == "DECL_STMT" else None
    either = functools.partial(emit, "or")
    unmatched = emit("not", functools.reduce(either, (each for labels, _ in runs for each in labels if each), FALSE))
    falls = context.state.flag("falls")

    def run(statements: list[Node]) -> None:
        for each in context.frame.exits:  # only one that was not left can be entered
            context.state.write(each.flag, FALSE)
        with context.exit("switch") as left:
            _sequence(context, statements)
            assert isinstance(left.content, Value)
            context.state.write(falls, emit("not", left.content))

    for labels, statements in runs:
        assert isinstance(falls.content, Value)
        entered = functools.reduce(either, (each or unmatched for each in labels), falls.content)
        context.state.branch(entered, functools.partial(run, statements))
