"""ONNX's node tests of neural-network operators that xpusim refuses, by pattern, and why."""

EXCLUSIONS: dict[str, str] = {
    r"^test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$": (
        "ONNX and ONNX Runtime disagree on the divisor of a dilated window that overhangs."
    ),
}
