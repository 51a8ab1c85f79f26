"""Reads expressions."""

from __future__ import annotations

import re
from typing import Protocol

from opwright.compiler import ir
from opwright.compiler.frontend import arithmetic
from opwright.compiler.frontend.arithmetic import CppType
from opwright.compiler.frontend.scopes import Choice, Element, Meaning, Scopes, Seed, Variable
from opwright.compiler.frontend.syntax import Node
from opwright.compiler.ir import BOOL, FALSE, INT, ONE, REAL, TRUE, ZERO, Role, Value

_WORDS = {"and": "&&", "or": "||", "not_eq": "!=", "bitand": "&", "bitor": "|", "xor": "^"}
_REMEDIES = {
    "lambda_expression": "a lambda is not supported. Write a function template in the library's `code`",
    "pointer_expression": "a pointer is not supported. Index the tensor, as in x(i, j), or the array, as in h[i]",
    "new_expression": "`new` is not supported. Declare a local array, as in `T table[rows][cols];`",
    "sizeof_expression": "sizeof is not supported. Use the name of the dimension",
    "field_expression": "a member is not supported. Sizes go by the names of their dimensions",
    "string_literal": "a string can only be compared with a Literal parameter, or be the message of OW_CHECK",
    "initializer_list": "a list in braces can only start an array",
}
_FUNCTION_REMEDIES = {
    "assert": 'Write OW_CHECK(condition, "message")',
    **dict.fromkeys(("atomic_add", "atomicAdd"), "Write `out(j) += value;`, which any number of items may do"),
    **dict.fromkeys(("fill", "fill_n", "memset"), "Write a loop; arrays and results start at zero"),
}


class Library(Protocol):
    """The helpers and constants of the library."""

    def constant(self, node: Node) -> Meaning | None: ...

    def alias(self, node: Node, name: str) -> CppType | None: ...

    def has_function(self, name: str, count: int) -> bool: ...

    def call(self, node: Node, name: str, template_arguments: list[Node], arguments: list[Node]) -> Value | None: ...


class Expressions:
    def __init__(self, scopes: Scopes, library: Library) -> None:
        self.scopes, self.builder, self.library = scopes, scopes.builder, library

    def value(self, node: Node) -> Value:
        return self.read(node, self.meaning(node))

    def run(self, node: Node) -> None:
        """An expression whose value is not used. So `out(i)++` only adds, and does not read."""
        if node.kind == "cast_expression" and node["type"].text == "void":
            self.run(node["value"])
        elif node.kind == "update_expression":
            self._update(node, is_used=False)
        else:
            self.meaning(node)

    def condition(self, node: Node) -> Value:
        meaning = self.meaning(node)
        tensor = meaning.tensor if isinstance(meaning, Seed) else getattr(meaning, "buffer", None)
        if tensor and not tensor.is_local and not getattr(meaning, "is_number", False):
            if not tensor.given and len(self.scopes.frames) == 1 and isinstance(meaning, Element):
                element = f"{tensor.name}({', '.join('i' * len(tensor.shape))})"
                node.refuse(f"{tensor.name} is not optional, so this always holds. To test an element, write {element}")
            return tensor.given or TRUE
        return self.builder.convert(self.read(node, meaning), BOOL)

    def integer(self, node: Node, role: str) -> Value:
        value = self.value(node)
        if value.type not in (INT, BOOL):
            node.refuse(f"{role} must be an integer. Convert it, as in int(floor(x))")
        return self.builder.convert(value, INT)

    def type(self, node: Node) -> CppType | None:
        text = re.sub(r"\b(const|typename)\b", "", node.text).strip()
        if inner := re.fullmatch(r"ow::acc_t<\s*(\w+)\s*>", text):
            text = inner[1]
        found = self.scopes.find(text) or (text and (arithmetic.builtin_type(text) or self.library.alias(node, text)))
        return found if isinstance(found, CppType) else None

    def required_type(self, node: Node) -> CppType:
        return self.type(node) or node.refuse(
            f"the type {node.text} is not supported. Write T, int, bool or auto; an array is `T name[size];`"
        )

    def read(self, node: Node, meaning: Meaning | Value | None) -> Value:
        match meaning:
            case Value():
                return meaning
            case Variable():
                return meaning.value
            case Element(buffer, index, True):
                return self.builder.load(buffer, index)
            case Element(buffer):
                example = "[i]" * len(buffer.shape) if buffer.is_local else f"({', '.join('i' * len(buffer.shape))})"
                node.refuse(f"{buffer.name} needs an index for each axis, as in {buffer.name}{example}")
        node.refuse(f"{node.text[:60]} is not a number")

    def write(self, node: Node, place: Meaning | Value | None, value: Value) -> None:
        if isinstance(place, Variable) and not place.is_const:
            return place.assign(arithmetic.cast(self.builder, node, value, place.type))
        element = self._writable(node, place)
        value = arithmetic.cast(self.builder, node, value, element.type or CppType(element.buffer.type))
        self.builder.store(element.buffer, element.index, value)
        return None

    def meaning(self, node: Node) -> Meaning | Value | None:
        """Runs the expression. A variable or an element is not read yet, so that it can be assigned."""
        self.scopes.check_limits(node)
        self.builder.place = node.place
        node = node.without_parentheses()
        match node.kind:
            case "number_literal":
                return arithmetic.literal(node)
            case "true" | "false":
                return TRUE if node.kind == "true" else FALSE
            case "identifier" | "qualified_identifier" | "type_descriptor":
                return self._name(node)
            case "unary_expression":
                if node["operator"].text in ("!", "not"):
                    return self.builder.emit("not", self.condition(node["argument"]))
                return arithmetic.unary(self.builder, node, node["operator"].text, self.value(node["argument"]))
            case "binary_expression":
                return self._binary(node)
            case "conditional_expression":
                return self._choose(node, self.condition(node["condition"]), node["consequence"], node["alternative"])
            case "comma_expression":
                self.run(node["left"])
                return self.meaning(node["right"])
            case "assignment_expression":
                value = self.value(node["right"])
                place = self.meaning(node["left"])
                self._assign(node, node["left"], place, node["operator"].text.removesuffix("="), value)
                return place
            case "update_expression":
                return self._update(node)
            case "subscript_expression":
                return self._subscript(node)
            case "call_expression":
                return self._call(node)
            case "cast_expression":
                return self._cast(node, self.required_type(node["type"]), [node["value"]])
            case "compound_literal_expression":
                return self._cast(node, self.required_type(node["type"]), node["value"].children)
        node.refuse(_REMEDIES.get(node.kind, f"this {node.kind.replace('_', ' ')} is not supported in a loop body"))

    def _writable(self, node: Node, place: Meaning | Value | None) -> Element:
        if isinstance(place, Variable):
            node.refuse(f"{place.name} cannot be changed. Copy it into a variable of your own")
        if not isinstance(place, Element) or not place.is_number:
            node.refuse("only a variable, or one element of a result or an array, can be assigned")
        if place.buffer.role is Role.INPUT:
            node.refuse(f"{place.buffer.name} is an input, so it cannot be changed. Write to a result or a local array")
        return place

    def _name(self, node: Node) -> Meaning | Value:
        found = self.scopes.find(node.text) or self.library.constant(node) or arithmetic.CONSTANTS.get(node.text)
        if found is None:
            known = ", ".join(self.scopes.frames[0].scopes[0])
            hint = f"A body has {known}, and its own variables" if len(self.scopes.frames) == 1 else "Pass it in"
            node.refuse(f"{node.text} is not declared. {hint}")
        return found

    def _binary(self, node: Node) -> Value:
        left, right = node["left"], node["right"]
        operator = _WORDS.get(node["operator"].text, node["operator"].text)
        if operator == "&&":
            return self._choose(node, self.condition(left), right, FALSE)
        if operator == "||":
            return self._choose(node, self.condition(left), TRUE, right)
        if operator in ("==", "!=") and "string_literal" in (left.kind, right.kind):
            name, string = (right, left) if left.kind == "string_literal" else (left, right)
            choice, text = self.meaning(name), self._string(string)
            if not isinstance(choice, Choice) or text not in choice.choices:
                node.refuse(f"{string.text} is not a choice of a Literal parameter {name.text}")
            equal = ir.argument(BOOL, "is", choice.name, text)
            return equal if operator == "==" else self.builder.emit("not", equal)
        if left.kind == "parenthesized_expression" and self.type(left.without_parentheses()):
            node.refuse(f"write this cast as {left.without_parentheses().text}(...)")
        first = self.value(left)
        return arithmetic.binary(self.builder, node, operator, first, self.value(right))

    def _choose(self, node: Node, condition: Value, *arms: Node | Value) -> Value:
        """`?:`, or a logical operator if one arm is a constant. Only the chosen arm runs."""
        is_logical = any(isinstance(arm, Value) for arm in arms)

        def run(arm: Node | Value) -> Value:
            return arm if isinstance(arm, Value) else self.condition(arm) if is_logical else self.value(arm)

        chosen = self.scopes.branch(node, condition, lambda: run(arms[0]), lambda: run(arms[1]))
        assert chosen
        return chosen

    def _assign(self, node: Node, target: Node, place: Meaning | Value | None, operator: str, value: Value) -> None:
        if isinstance(place, Element) and place.buffer.role is Role.OUTPUT and operator in ("+", "-"):
            buffer = self._writable(node, place).buffer
            if buffer.type is BOOL or (buffer.type is INT and value.type not in (INT, BOOL)):
                node.refuse(
                    f"{operator}= on {buffer.name} needs a result of a floating dtype, or integers on both sides"
                )
            value = self.builder.convert(value, buffer.type)
            value = self.builder.emit("neg", value) if operator == "-" else value
            self.builder.store(buffer, place.index, value, "add")
            return
        if operator:
            value = arithmetic.binary(self.builder, node, operator, self.read(target, place), value)
        self.write(node, place, value)

    def _update(self, node: Node, is_used: bool = True) -> Meaning | Value | None:
        target, operator = node["argument"], node["operator"].text
        place = self.meaning(target)
        before = self.read(target, place) if is_used and not node.text.startswith(operator) else None
        self._assign(node, target, place, operator[0], ONE)
        return before or place

    def _subscript(self, node: Node) -> Element | Value:
        array, indices = self.meaning(node["argument"]), node["indices"].children
        if isinstance(array, Element) and not array.buffer.is_local:
            node.refuse(f"a tensor takes round brackets, as in {array.buffer.name}(i, j)")
        if len(indices) != 1:
            node.refuse("an array takes a pair of brackets for each axis, as in table[i][j]")
        index = self.integer(indices[0], "an index")
        if isinstance(array, Element) and not array.is_number:
            is_number = len(array.index) + 1 == len(array.buffer.shape)
            return Element(array.buffer, (*array.index, index), is_number, array.type)
        if not isinstance(array, tuple):
            node.refuse(f"{node['argument'].text} is not an array")
        emit = self.builder.emit
        inside = emit("and", emit("le", ZERO, index), emit("lt", index, ir.constant(len(array))))
        self.builder.check(inside, "index ", index, f" is out of range for a tuple of {len(array)} items.")
        item = array[0]
        for position, other in enumerate(array):
            item = emit("select", emit("eq", index, ir.constant(position)), other, item)
        return item

    def _cast(self, node: Node, type: CppType, arguments: list[Node]) -> Value:
        if len(arguments) > 1:
            node.refuse("a cast takes one value")
        read = self.condition if type.type is BOOL else self.value
        return arithmetic.cast(self.builder, node, read(arguments[0]) if arguments else ZERO, type)

    def _call(self, node: Node) -> Element | Value | None:
        function, arguments = node["function"].without_parentheses(), node["arguments"].children
        if type := self.type(function):
            return self._cast(node, type, arguments)
        if function.kind == "field_expression":
            return self._member(node, function, arguments)
        name = re.sub(r"<.*>|\s", "", function.text, flags=re.DOTALL)
        lists = [each for each in function.descendants() if each.kind == "template_argument_list"]
        template_arguments = lists[0].children if lists else []
        if (local := self.scopes.find(name)) is not None:
            return self._element(node, name, local, arguments)
        if self.library.has_function(name, len(arguments)):
            return self.library.call(node, name, template_arguments, arguments)
        if name == "static_cast" and template_arguments:
            return self._cast(node, self.required_type(template_arguments[0]), arguments)
        if name.startswith("std::numeric_limits::") and template_arguments:
            return arithmetic.limit(node, self.required_type(template_arguments[0]), name.rpartition(":")[2])
        if name == "OW_CHECK":
            if len(arguments) != 2 or arguments[1].kind not in ("string_literal", "concatenated_string"):
                node.refuse('write OW_CHECK(condition, "message")')
            self.builder.check(self.condition(arguments[0]), self._string(arguments[1]))
            return None
        if name in ("swap", "std::swap") and len(arguments) == 2:
            places = [self.meaning(each) for each in arguments]
            if any(isinstance(place, Element) and not place.is_number for place in places):
                node.refuse("arrays cannot be swapped. Swap their elements in a loop, or index one array by `t % 2`")
            for place, value in zip(reversed(places), list(map(self.read, arguments, places)), strict=True):
                self.write(node, place, value)
            return None
        remedy = _FUNCTION_REMEDIES.get(name.rpartition(":")[2])
        builtin = arithmetic.builtin_function(name) or node.refuse(
            f"{name} is neither a math function nor defined in the library's `code` or `sources`"
            + (f". {remedy}" if remedy else "")
        )
        if len(arguments) == 1 and arguments[0].kind == "initializer_list":
            arguments = arguments[0].children
        values = [self.value(each) for each in arguments]
        if template_arguments:
            values = [arithmetic.cast(self.builder, node, v, self.required_type(template_arguments[0])) for v in values]
        return arithmetic.function(self.builder, node, builtin, values)

    def _element(self, node: Node, name: str, tensor: Meaning, arguments: list[Node]) -> Element:
        if not isinstance(tensor, Element) or tensor.is_number:
            node.refuse(f"{name} is neither a tensor nor a function here")
        if tensor.buffer.is_local:
            node.refuse(f"an array takes square brackets, as in {name}[i]")
        if len(arguments) != len(tensor.buffer.shape):
            node.refuse(
                f"{name} takes one index for each of its {len(tensor.buffer.shape)} axes; got {len(arguments)}. "
                "A *group is one axis"
            )
        return Element(tensor.buffer, tuple(self.integer(each, "an index") for each in arguments), is_number=True)

    def _member(self, node: Node, member: Node, arguments: list[Node]) -> Value:
        owner, name = self.meaning(member["argument"]), member["field"].text
        if isinstance(owner, Seed) and name in ("uniform", "normal") and len(arguments) == 1:
            counter = self.integer(arguments[0], "a counter")
            return self.builder.emit(name, self.builder.load(owner.tensor, ()), counter, type=REAL)
        if isinstance(owner, Element) and not owner.buffer.is_local and name == "size" and len(arguments) == 1:
            axis, shape = self.integer(arguments[0], "an axis").number, owner.buffer.shape
            if axis is not None and -len(shape) <= axis < len(shape):
                size: Value = shape[axis]
                return self.builder.emit("select", owner.buffer.given or TRUE, size, ZERO)
        node.refuse(_REMEDIES["field_expression"])

    def _string(self, node: Node) -> str:
        escapes = {"n": "\n", "t": "\t"}
        parts = [each for each in node.descendants() if each.kind in ("string_content", "escape_sequence")]
        return "".join(p.text if p.kind == "string_content" else escapes.get(p.text[1:], p.text[1:]) for p in parts)
