"""Reads a whole body, with the helpers that it calls written out in place."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opwright.compiler import ir
from opwright.compiler.builder import Builder
from opwright.compiler.frontend import arithmetic, declarations
from opwright.compiler.frontend.arithmetic import CppType
from opwright.compiler.frontend.definitions import ALIASES, Definition, Definitions, declared_name
from opwright.compiler.frontend.expressions import Expressions
from opwright.compiler.frontend.scopes import Choice, Element, Meaning, Scopes, Seed, Variable
from opwright.compiler.frontend.statements import Statements
from opwright.compiler.frontend.syntax import Node, Source, parse_body
from opwright.compiler.ir import TRUE, Buffer, Procedure, Type, Value
from opwright.errors import DeclarationError

MAX_CHARACTERS = 30_000
MAX_CALL_DEPTH = 16
MAX_CALLS = 2000
# The text of a macro means the same wherever it is put only if no operator beside it can take it apart.
_SELF_CONTAINED = ("number_literal", "identifier", "unary_expression", "parenthesized_expression")

Name = Value | Buffer | Choice | Seed | tuple[Value, ...]


class Declaration(NamedTuple):
    body: Source
    helpers: Iterable[Source]
    over: Mapping[str, Value]  # each index, and its count
    names: Mapping[str, Name]  # dimensions, parameters and results
    t: Type  # what `T` means


def read(declaration: Declaration) -> Procedure:
    body = declaration.body
    if len(body.text) > MAX_CHARACTERS:
        raise DeclarationError(
            f"{body.file}:{body.line}: a body may have {MAX_CHARACTERS} characters. Split the operator."
        )
    try:
        return _Reader(Definitions(declaration.helpers)).body(declaration)
    except RecursionError:
        raise DeclarationError(
            f"{body.file}:{body.line}: an expression or a block is nested too deeply. Name its parts with variables."
        ) from None


class _Reader:
    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.builder = Builder()
        self.scopes = Scopes(self.builder)
        self.expressions = Expressions(self.scopes, self)
        self.statements = Statements(self.expressions, self._takes_references)
        self._constants: dict[Node, Meaning] = {}
        self._calls = 0

    def body(self, declaration: Declaration) -> Procedure:
        items = [self.builder.item(name, count) for name, count in declaration.over.items()]
        tensors = []
        with self.scopes.call(()) as frame:
            frame.scopes[0]["T"] = CppType(declaration.t, "T")
            for name, meaning in {**{item.name: item for item in items}, **declaration.names}.items():
                if isinstance(meaning, Value):
                    frame.scopes[0][name] = Variable(name, CppType(meaning.type), meaning, is_const=True)
                else:
                    frame.scopes[0][name] = Element(meaning) if isinstance(meaning, Buffer) else meaning
                if isinstance(meaning, Buffer | Seed):
                    tensors.append(meaning if isinstance(meaning, Buffer) else meaning.tensor)
            with self.scopes.scope():
                self.statements.sequence(parse_body(declaration.body).children)
        return Procedure(items, self.builder.root, tensors)

    def constant(self, node: Node) -> Meaning | None:
        found = self._find(node, node.text)
        if not found or found[0].is_function:
            return None
        definition = found[0]
        if definition.declarator not in self._constants:
            with self.builder.branch(self.builder.root), self.scopes.call(definition.namespace):
                self._check_depth(node)
                self._constants[definition.declarator] = self._constant(node, definition, len(found))
        return self._constants[definition.declarator]

    def _constant(self, use: Node, definition: Definition, count: int) -> Meaning:
        node = definition.node
        if node.kind == "declaration" and count == 1 and declarations.is_const(node) and not definition.template:
            node.check_syntax()
            return declarations.declare(self.expressions, node, definition.declarator)[1]
        text = re.sub(r"//.*", "", value.text).strip() if (value := node.get("value")) else ""
        if node.kind == "preproc_def" and count == 1 and text:
            source = Source(f"return {text};", node.source.file, node.line)
            expression = parse_body(source).children[0].children[0]
            if expression.kind in _SELF_CONTAINED:
                return declarations.copy(self.expressions, use, "", self.expressions.value(expression), None, True)
        use.refuse(f"{use.text} is not a plain constant. Define it as `constexpr int {use.text} = ...;`")

    def alias(self, node: Node, name: str) -> CppType | None:
        found = self.definitions.find(name, self.scopes.frame.namespace)
        if not found or found[0].node.kind not in ALIASES:
            return None
        definition = self._find(node, name)[0]
        with self.scopes.call(definition.namespace):
            return self.expressions.required_type(definition.node["type"])

    def has_function(self, name: str, count: int) -> bool:
        found = self.definitions.find(name, self.scopes.frame.namespace)
        is_builtin = arithmetic.builtin_function(name)
        return any(not is_builtin or not each.is_function or _takes(each, count) for each in found)

    def call(self, node: Node, name: str, template_arguments: list[Node], arguments: list[Node]) -> Value | None:
        self._check_depth(node)
        given: list[Meaning | Value] = []
        for each in arguments:
            given.append(self.expressions.meaning(each) or each.refuse("this has no value"))
        explicit = [
            self.expressions.type(each) or self.expressions.integer(each, "this") for each in template_arguments
        ]
        definition = self._overload(node, name, given)
        definition.node.check_syntax()
        for view in (each for each in definition.parameters if re.search(r"\b(Strided)?(In|Out)\s*<", each.text)):
            view.refuse(
                "a loop body's tensor is not a kernel's view. Make its type a template parameter, as in "
                "`template <class X> auto first(const X& x)`"
            )
        with self.scopes.call(definition.namespace) as frame:
            self._bind_template(node, definition, explicit, given)
            for position, parameter in enumerate(definition.parameters):
                source = arguments[position] if position < len(given) else parameter["default_value"]
                meaning = given[position] if position < len(given) else self.expressions.value(source)
                self._bind_parameter(source, parameter, meaning)
            returns = definition.node["type"]
            if returns.text != "void":
                frame.result_type = None if returns.text == "auto" else self.expressions.required_type(returns)
                frame.results = {type: self.scopes.variable("", CppType(type), ir.constant(0, type)) for type in Type}
            self.statements.sequence(definition.node["body"].children)
            if not frame.result_type:
                return None
            if frame.returned.value is not TRUE:
                self.builder.check(frame.returned.value, f"{name} reached its end without returning a value.")
            return frame.results[frame.result_type.type].value

    def _check_depth(self, node: Node) -> None:
        self._calls += 1
        if len(self.scopes.frames) > MAX_CALL_DEPTH or self._calls > MAX_CALLS:
            node.refuse(
                f"a body may make {MAX_CALLS} calls of helpers, {MAX_CALL_DEPTH} deep. Replace recursion by a loop"
            )

    def _find(self, node: Node, name: str) -> list[Definition]:
        found = self.definitions.find(name, self.scopes.frame.namespace)
        if any(each.conditional for each in found):
            node.refuse(f"{name} is defined inside #if, and a body is read without the preprocessor. Move it out")
        return found

    def _overload(self, node: Node, name: str, given: list[Meaning | Value]) -> Definition:
        found = self._find(node, name)
        if not all(each.is_function and each.declarator.kind == "function_declarator" for each in found):
            node.refuse(f"{name} is not a function that returns a value or void. Define it as one, in place of a macro")
        fitting = [each for each in found if _takes(each, len(given))]
        if not fitting:
            node.refuse(f"no {name} takes {len(given)} arguments")
        if len(fitting) > 1:  # as in C++, an exact match beats a template
            types = [_type_of(each) for each in given]
            declared = [[arithmetic.builtin_type(p["type"].text) for p in each.parameters] for each in fitting]
            fitting = [
                each
                for each, own in zip(fitting, declared, strict=True)
                if all(a is None or a.type is b for a, b in zip(own, types, strict=False))
                or any(a and a.type is ir.DOUBLE and b is ir.REAL for a, b in zip(own, types, strict=False))
            ]
            fitting = [each for each in fitting if not each.template] or fitting
        if len(fitting) != 1:
            node.refuse(f"{name} has several definitions that could be meant here. Give them different names")
        return fitting[0]

    def _bind_template(
        self, node: Node, definition: Definition, explicit: list[CppType | Value], given: list[Meaning | Value]
    ) -> None:
        for position, parameter in enumerate(definition.template.children if definition.template else ()):
            named = parameter.get("declarator") or next(iter(parameter.children), None)
            name = named.text if named else ""
            chosen = explicit[position] if position < len(explicit) else _deduce(name, definition, given)
            if chosen is None and (default := parameter.get("default_type") or parameter.get("default_value")):
                chosen = self.expressions.type(default) or self.expressions.integer(default, "this")
            if chosen is None:
                node.refuse(
                    f"the template parameter {name} does not follow from the arguments. Give it, as in helper<T>(x)"
                )
            meaning = Variable(name, CppType(ir.INT), chosen, True) if isinstance(chosen, Value) else chosen
            self.scopes.bind(parameter, name, meaning)

    def _bind_parameter(self, source: Node, parameter: Node, meaning: Meaning | Value) -> None:
        declarator = parameter.get("declarator")
        if declarator is None or (name := declared_name(declarator)) is None:
            return
        if not isinstance(meaning, Value | Variable) and not (isinstance(meaning, Element) and meaning.is_number):
            return self.scopes.bind(parameter, name, meaning)  # a tensor, an array or a row, which is never copied
        type = None if parameter["type"].text == "auto" else self.expressions.required_type(parameter["type"])
        if declarator.kind == "reference_declarator":
            return self.scopes.bind(
                parameter, name, declarations.refer(self.expressions, source, meaning, type, parameter)
            )
        if declarator.kind != "identifier":
            source.refuse(f"{name} is a pointer or an array, so it needs an array or a row of one")
        value = self.expressions.read(source, meaning)
        return self.scopes.bind(parameter, name, declarations.copy(self.expressions, source, name, value, type, False))

    def _takes_references(self, function: Node) -> bool:
        name = re.sub(r"<.*>|\s", "", function.text, flags=re.DOTALL)
        found = [each for each in self.definitions.find(name, self.scopes.frame.namespace) if each.is_function]
        parameters = (each for definition in found for each in definition.parameters)
        return name.endswith("swap") or any("&" in each.text and not declarations.is_const(each) for each in parameters)


def _takes(definition: Definition, count: int) -> bool:
    parameters = definition.parameters
    return sum(each.kind == "parameter_declaration" for each in parameters) <= count <= len(parameters)


def _deduce(name: str, definition: Definition, given: list[Meaning | Value]) -> CppType | Value | None:
    """A template parameter, from the type of an argument or from the size of an array, as in `T (&a)[N]`."""
    pairs = list(zip(definition.parameters, given, strict=False))
    for declared, each in pairs:
        sizes = [part.get("size") for part in declared.descendants() if part.kind == "array_declarator"]
        shape = each.buffer.shape if isinstance(each, Element) else ()
        for size, actual in zip(sizes, reversed(shape), strict=False):
            if size and size.text == name:
                return actual
    types = {_type_of(each) for declared, each in pairs if declared["type"].text == name}
    return next((CppType(type) for type in Type if type in types), None)


def _type_of(meaning: Meaning | Value) -> Type:
    if isinstance(meaning, Value | Variable):
        return meaning.type if isinstance(meaning, Value) else meaning.type.type
    return meaning.buffer.type if isinstance(meaning, Element) else ir.INT
