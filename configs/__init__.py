"""Device specs: their fields, their units and the built-in devices."""

from xpusim.configs.errors import SpecError, XpusimError
from xpusim.configs.files import builtin_names
from xpusim.configs.loader import load_spec
from xpusim.configs.specs import CPUSpec, DeviceSpec, GPUSpec, XPUSpec
from xpusim.configs.system_files import load_system
from xpusim.configs.systems import SystemSpec

__all__ = [
    "CPUSpec",
    "DeviceSpec",
    "GPUSpec",
    "SpecError",
    "SystemSpec",
    "XPUSpec",
    "XpusimError",
    "builtin_names",
    "load_spec",
    "load_system",
]
