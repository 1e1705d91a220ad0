"""Comparing a run's outputs with the references that `expected` gives."""

from collections.abc import Mapping

from xpusim.devices import Context, InvalidArgument, Kind
from xpusim.devices.checks.values import difference
from xpusim.memory.allocation import Allocation
from xpusim.numerics.arrays import Array
from xpusim.runner.inputs import Stored
from xpusim.runner.options import Options


def check_outputs(
    ctx: Context,
    outputs: Mapping[str, Allocation | None],
    arrays: Mapping[str, Array],
    options: Options,
) -> None:
    """`arrays` has those of the `outputs` that have values. One that differs is a finding."""
    given = options.get("expected", {})
    expected = {key if key in outputs else key.removeprefix("out:"): given[key] for key in given}
    if expected and not expected.keys() & outputs.keys():
        raise InvalidArgument(
            f"No reference has the name of an output ({', '.join(outputs) or 'there is none'}). "
            f"Names found: {', '.join(expected)}."
        )
    for name, array in arrays.items():
        if (reference := expected.get(name)) is not None:
            wanted = reference.load() if isinstance(reference, Stored) else reference
            if problem := difference(array, wanted, options.get("rtol"), options.get("atol")):
                ctx.checks.report(Kind.WRONG_RESULT, f"'{name}' {problem}.", outputs[name])
