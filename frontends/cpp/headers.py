"""The C++ declarations of the primitives, written from their table."""

import re
from collections.abc import Iterable
from inspect import Parameter
from math import isinf

from xpusim.devices.vendor.xdnn.table import Argument, Declaration
from xpusim.devices.vendor.xdnn.types import Activation
from xpusim.memory.errors import InvalidArgument

PRIMITIVE_PREFIX = "xdnn::"
_MULTIPLY_TYPES = {"float32": "float", "int_with_ll": "int_with_ll_t"}
# Those that a Python programmer might choose.
_KEYWORDS = {"auto", "bool", "case", "char", "const", "default", "delete", "double", "float", "int"}
_KEYWORDS |= {
    "long",
    "new",
    "operator",
    "register",
    "short",
    "signed",
    "switch",
    "template",
    "this",
}
_OPENING = """// Written by xpusim from its table of primitives.
#pragma once

#include "xpusim/context.h"

namespace baidu {
namespace xpu {
namespace api {

using ::xpusim::host;
"""


def generated(declarations: Iterable[Declaration]) -> dict[str, str]:
    """The text of each generated header, by its name."""
    ordered = sorted(declarations, key=lambda each: each.name)
    definitions = "".join(f"\n{_definition(each)}\n" for each in ordered)
    return {
        "xpusim/primitives.h": f"{_OPENING}{definitions}\n}}}}}}\n",
        "xpusim/activations.inc": "".join(f"{each.name} = {each},\n" for each in Activation),
    }


def signature(declaration: Declaration) -> str:
    """A primitive as its callers see it, on one line."""
    defaults = {each.cpp_type.split()[1]: each for each in declaration.arguments if each.is_type}
    templates = [
        f"typename {name} = {_type_name(str(defaults[name].default))}"
        if name in defaults and defaults[name].default is not Parameter.empty
        else f"typename {name}"
        for name in declaration.templates
    ]
    parameters = [_parameter(each) for each in declaration.arguments if not each.is_type]
    head = f"template <{', '.join(templates)}> " if templates else ""
    return f"{head}int {declaration.cpp_name}({', '.join(['Context* ctx', *parameters])})"


def _definition(declaration: Declaration) -> str:
    passed = list(map(_passed, declaration.arguments))
    text = signature(declaration)
    for each in declaration.arguments:
        if each.name in _KEYWORDS:
            raise InvalidArgument(
                f"{declaration.name} has an argument '{each.name}', which is a keyword of C++; "
                "rename it."
            )
        lenient = f", {_lenient_type(each, declaration)} {each.name}"
        text = re.sub(rf", {re.escape(each.cpp_type)} {each.name}\b", lenient, text)
    arguments = ", ".join([f'"{PRIMITIVE_PREFIX}{declaration.name}"', "ctx", *passed])
    inline = "" if declaration.templates else "inline "
    call = f"::xpusim::launch({arguments})"
    if results := [each.name for each in declaration.arguments if is_host_result(each)]:
        call = f"::xpusim::with_results({call}, ctx, {', '.join(results)})"
    return f"{inline}{text} {{\n  return {call};\n}}"


def _lenient_type(argument: Argument, declaration: Declaration) -> str:
    """A type that also takes what C++ could deduce no template argument from, or a wrong one."""
    spelt, others = argument.cpp_type, declaration.arguments
    if spelt in declaration.templates and any(f"{spelt}*" in each.cpp_type for each in others):
        return f"::xpusim::Same<{spelt}>"
    pointer = re.fullmatch(r"(const )?(\w+)\*", spelt)
    if pointer and any(each.startswith(f"{pointer[2]} =") for each in declaration.templates):
        return f"::xpusim::AnyPointer<{pointer[1] or ''}void>"
    return spelt


def is_host_result(argument: Argument) -> bool:
    """Whether it is a reference that the primitive fills, which Python is given as a list."""
    return argument.cpp_type.endswith("&") and not argument.cpp_type.startswith("const ")


def _passed(argument: Argument) -> str:
    if argument.is_type:
        return f"::xpusim::Type<{argument.cpp_type.split()[1]}>()"
    return "Ints()" if is_host_result(argument) else argument.passed


def _parameter(argument: Argument) -> str:
    text = f"{argument.cpp_type} {argument.name}"
    return text if argument.default is Parameter.empty else f"{text} = {_literal(argument)}"


def _literal(argument: Argument) -> str:
    match argument.default:
        case None:
            return "nullptr" if argument.cpp_type.endswith("*") else "{}"
        case Activation() as code:
            return f"Activation_t::{code.name}"
        case bool(flag):
            return str(flag).lower()
        case float(number) if isinf(number):
            return f"{'-' * (number < 0)}__builtin_inff()"
        case int(number) | float(number):
            return repr(number + 0)
        case str(text) if text.isidentifier() or not text:
            return f'"{text}"'
        case tuple(items) | list(items) if all(type(each) in (int, float) for each in items):
            return f"{{{', '.join(map(repr, items))}}}"
    raise InvalidArgument(
        f"C++ cannot spell {argument.default!r}, the default of a primitive's '{argument.name}'; "
        "give a number, a bool, a list of numbers or None."
    )


def _type_name(name: str) -> str:
    return _MULTIPLY_TYPES.get(name) or (f"{name}_t" if name.startswith("int") else name)
