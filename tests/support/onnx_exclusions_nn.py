"""ONNX's node tests of neural-network operators that xpusim refuses, by pattern, and why."""

EXCLUSIONS: dict[str, str] = {
    r"^test_(de)?quantizelinear_(e4m3|e5m2|u?int[24]|float[46])": "No device has such types.",
    r"^test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$": (
        "ONNX and ONNX Runtime disagree on the divisor of a dilated window that overhangs."
    ),
}
