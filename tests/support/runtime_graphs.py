"""Small models that may hold ONNX Runtime's own operators, whose types ONNX cannot infer."""

from graphs import A100, R200, XEON, Net
from onnx import helper

BACKENDS = (R200, A100, XEON)


class RuntimeNet(Net):
    """`net.ms.Gelu(x)` adds a node of the domain com.microsoft. Outputs are left untyped."""

    def __init__(self, seed=0, opset=20, **options):
        super().__init__(seed, opset, **options)
        self.ms = _Domain(self)

    def node(self, op, *operands, outputs=1, name=None, domain="", **attrs):
        """`outputs` is a count, or says for each position whether it is wanted."""
        given = [
            "" if each is None else each if isinstance(each, str) else self.weight(each)
            for each in operands
        ]
        name = name or f"{op}{len(self._nodes)}"
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        results = [f"{name}:{i}" * bool(each) for i, each in enumerate(wanted)]
        self._nodes.append(helper.make_node(op, given, results, name, domain=domain, **attrs))
        self._types |= dict.fromkeys(results, helper.TypeProto())
        return results[0] if outputs == 1 else list(filter(None, results))

    def given(self, values):
        return self.input(values=values)

    def integers(self, dtype, low, high, *shape):
        return self.rng.integers(low, high, shape).astype(dtype)

    def model(self, *outputs):
        model = super().model(*outputs)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        for output in model.graph.output:
            output.ClearField("type")
        return model

    def matches(self, outputs, tolerance=None):
        """Checks it at float32 on a backend that the number of its weights picks."""
        device = BACKENDS[len(self._weights) % len(BACKENDS)]
        return self.check(outputs, device, tolerance, precision="float32")


class _Domain:
    def __init__(self, net):
        self._net = net

    def __getattr__(self, op):
        return lambda *operands, **attrs: self._net.node(
            op, *operands, domain="com.microsoft", **attrs
        )
