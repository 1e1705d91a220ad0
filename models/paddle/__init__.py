"""Paddle's inference models: a program, and its parameters in a file beside it."""
