"""Paddle 3 inference models: a program in JSON, and its parameters in a file beside it."""
