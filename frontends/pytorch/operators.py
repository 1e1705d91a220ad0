"""What an ATen operator's schema says: which of its tensors it reads, and which it writes."""

from functools import cache
from typing import Any

import torch

from xpusim.frontends.pytorch.checks import READ, WRITE, Mode
from xpusim.frontends.pytorch.tensors import CPU, C, aten

_UPDATE = Mode(True, True)
# In place, these replace all that was there.
_OVERWRITING = {
    *("fill_", "zero_", "copy_", "_foreach_zero_", "_foreach_copy_", "uniform_", "normal_"),
    *("bernoulli_", "random_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
    *("_cummax_helper", "_cummin_helper"),
}
# These read only the parts of their first argument that an index or a mask picks.
_GATHERING = {"index", "index_select", "gather", "take", "_embedding_bag", "tril", "triu"}
_GATHERING |= {"_embedding_bag_forward_only", "embedding_renorm_"}
# These overwrite those parts, and pass on the rest without looking at it.
_SCATTERING = {"_index_put_impl_", "index_copy", "index_fill", "scatter", "masked_fill", "put"}
_SCATTERING |= {"masked_scatter", "scatter_reduce", "index_reduce"}
_SHAPED_BY_ARGUMENTS = ("aten.index.Tensor", "aten._ctc_loss.default")
# Batch norms update these, though their schemas do not say so.
_RUNNING = ("running_mean", "running_var")


class Operator:
    """One overload. `name` is without the overload, and `base` without a final underscore too."""

    def __init__(self, overload: Any) -> None:
        schema = overload._schema
        self.overload, self.qualified = overload, str(schema.name)
        self.name = self.qualified.removeprefix("aten::")
        self.base = self.name if self.name.endswith("__") else self.name.removesuffix("_")
        self.is_pointwise = torch.Tag.pointwise in overload.tags
        # Masks become positions before `index` runs, and `_ctc_loss` has its lengths as numbers.
        is_tagged = torch.Tag.dynamic_output_shape in overload.tags
        self.has_dynamic_shape = is_tagged and str(overload) not in _SHAPED_BY_ARGUMENTS
        # Floats change no shape in these, and a learning rate differs in every step.
        self.ignores_floats = self.is_pointwise or self.name.startswith(
            ("_foreach_", "_fused_", "fill_", "masked_fill")
        )
        self.defaults = {each.name: each.default_value for each in schema.arguments}
        self.positional = [each.name for each in schema.arguments if not each.kwarg_only]
        self.outs = [each.name for each in schema.arguments if each.is_out]
        # A number that C++ has wrapped as a tensor arrives bare, and few operators take it back so.
        takes_numbers = C._should_allow_numbers_as_tensors(self.name)
        tensors = (each.name for each in schema.arguments if str(each.type) == "Tensor")
        self._strict_tensors = [] if takes_numbers else list(tensors)
        self._modes = {each.name: self._mode(i, each) for i, each in enumerate(schema.arguments)}

    def mode(self, argument: str, arguments: dict[str, Any]) -> Mode:
        mode = self._modes[argument]
        if argument == "self" and "beta" in arguments and "alpha" in arguments:
            return mode._replace(reads=arguments["beta"] != 0)
        if argument == "momentum_buffer_list" and arguments["is_first_step"]:
            return WRITE
        if argument in _RUNNING and arguments.get("training"):
            return _UPDATE
        return mode

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The given arguments, by name."""
        found = dict(zip(self.positional, args, strict=False)) | kwargs
        for name in self._strict_tensors:
            if isinstance(found.get(name), int | float | complex):
                found[name] = aten.scalar_tensor(
                    found[name], dtype=torch.result_type(found[name], 0), device=CPU
                )
        return found

    def _mode(self, position: int, argument: Any) -> Mode:
        writes = bool(argument.alias_info and argument.alias_info.is_write)
        if argument.is_out or (writes and (self.name in _OVERWRITING or argument.name == "noise")):
            return WRITE
        if position == 0 and {self.name, self.base} & _SCATTERING:
            return Mode(writes, writes, selects=True)
        if (position == 0 and {self.name, self.base} & _GATHERING) or self.name == "where":
            return Mode(True, writes, selects=True)
        return _UPDATE if writes else READ


@cache
def operator_of(overload: Any) -> Operator:
    return Operator(overload)


def overload_named(qualified: str) -> Any:
    """For a name such as `aten::add.Tensor`."""
    namespace, _, rest = qualified.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
