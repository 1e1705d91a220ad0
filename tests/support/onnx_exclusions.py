"""ONNX's node tests that xpusim refuses: a pattern to search their names for, and the reason."""

import onnx_exclusions_nn

EXCLUSIONS = onnx_exclusions_nn.EXCLUSIONS | {
    r"^test_equal_string": "No device has strings.",
    r"^test_(identity_(sequence|opt)$|(if|loop13)_seq$|sequence_|split_to_sequence)": (
        "A model's inputs and outputs are tensors, not sequences or optionals."
    ),
    r"^test_training_dropout(_default)?(_mask)?$": "Training mode needs ONNX's random numbers.",
}

# Their expected values are one generator's, so no runtime can match them.
RANDOM_CASES = r"^test_bernoulli"
# ONNX has no case of tensors for these, or for another domain's. Tests of their own check them.
WITHOUT_CASES = {
    "Bernoulli",
    "ConcatFromSequence",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    *(f"Sequence{each}" for each in ("At", "Construct", "Empty", "Erase", "Insert", "Length")),
    "SimplifiedLayerNormalization",
    "SplitToSequence",
}
