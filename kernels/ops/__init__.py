"""The built-in operators, one file each."""
