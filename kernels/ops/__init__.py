"""The built-in operators, one file each. The registry imports them when it first needs them."""
