"""A compiler's errors, cut down to their cause."""

import re
from difflib import get_close_matches

from xpusim.devices.vendor.xdnn.table import declarations
from xpusim.frontends.cpp.headers import signature
from xpusim.memory.errors import EnforceNotMet, InvalidArgument, Unimplemented

_MAX_LINES, _MAX_WIDTH = 24, 240
_AT = r"^(?P<at>\S.*?:\d+):\d+: (?:fatal )?error: "
_XDNN = r"'(?:[\w:]*::)?(?:api|xpu|xdnn)(?P<inner>(?:::\w+)?)'"
# In the words of GCC, and then of Clang.
_MISSING = [
    re.compile(_AT + pattern, re.MULTILINE)
    for pattern in (
        rf"'(?P<name>\w+)' (?:is not a member of|in namespace) {_XDNN}",
        r"'(?:[\w:]*::)?(?:api|xpu|xdnn)::(?P<name>\w+)'(?P<inner>) has not been declared",
        r"'(?P<name>xpu_\w+)'(?P<inner>) was not declared",
        # Under `using namespace`, it is known by its first argument in the line that is quoted.
        r"'(?P<name>\w+)'(?P<inner>) was not declared.*\n"
        r".*\b(?P=name)(?:<.*>)?\(\w*(?:ctx|context)",
        rf"no (?:member|template|type) named '(?P<name>\w+)' in namespace {_XDNN}",
        r"use of undeclared identifier '(?P<name>xpu_\w+)'(?P<inner>)",
    )
]
_LIBRARIES = ("plugin", "xft", "xfa")
_MISMATCH = re.compile(_AT + r"no matching function for call to '(?P<name>\w+)", re.MULTILINE)
_HEADER = re.compile(_AT + r"'?(?P<name>(?:xpu|xre|xfa|xft)/[\w/.]+)(?:: No such|' file not)", re.M)


def explain(output: str) -> EnforceNotMet:
    """The error for a build that failed with this output."""
    missing = {each["name"]: each for pattern in _MISSING for each in pattern.finditer(output)}
    if missing:
        lines = "".join(f"\n  {_absent(name, match)}" for name, match in missing.items())
        fix = "Define it in your own source, or do without it."
        if any(not name.startswith("xpu_") and name not in _LIBRARIES for name in missing):
            fix = "Declare a primitive with @xdnn.primitive in a Python file, and --load that."
        return Unimplemented(f"xpusim's SDK does not have:{lines}\n{fix}")
    if header := _HEADER.search(output):
        return Unimplemented(
            f"{header['at']} includes {header['name']}, which xpusim's SDK does not have. Its "
            "primitives are all in xpu/xdnn.h, and its runtime in xpu/runtime.h."
        )
    mismatch = _MISMATCH.search(output)
    forms = [each for each in declarations().values() if mismatch and each.cpp_name == mismatch[2]]
    if mismatch and forms and output.find("error: ") > mismatch.start():
        given = output[mismatch.start() :].partition("\n")[0].partition("call to ")[2]
        return InvalidArgument(
            f"{mismatch['at']}: the call {given} does not match the declaration:"
            + "".join(f"\n  {signature(each)}" for each in forms)
        )
    return InvalidArgument(f"The C++ does not build; mend it and run again.\n{_start_of(output)}")


def _absent(name: str, match: re.Match[str]) -> str:
    inner = match["inner"].removeprefix("::")
    close = get_close_matches(name, {each.cpp_name for each in declarations().values()}, 1, 0.8)
    guess = f" (it has {close[0]})" if close else ""
    return f"{inner}{'::' * bool(inner)}{name}, used at {match['at']}{guess}"


def _start_of(output: str) -> str:
    """From a little before the first error, since warnings may come first."""
    lines = output.rstrip().splitlines()
    first = next((n for n, line in enumerate(lines) if re.search("error: |undefined ref", line)), 0)
    start = max(0, first - 3)
    kept = [line[:_MAX_WIDTH] for line in lines[start : start + _MAX_LINES]]
    more = len(lines) - start - len(kept)
    return "\n".join(kept + [f"... and {more:,} more lines."] * (more > 0))
