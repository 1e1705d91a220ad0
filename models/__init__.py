"""Whole models: ONNX and Paddle files to one graph, its passes, its memory plan and its run.

Nothing here is public; `xpusim.runner` takes a model's path as a target.
"""

__all__: list[str] = []
