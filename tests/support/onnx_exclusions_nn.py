"""ONNX's node tests of neural-network operators that xpusim refuses, by pattern, and why."""

EXCLUSIONS: dict[str, str] = {}
