"""The arithmetic that launches compute, written once in NumPy for every backend."""
