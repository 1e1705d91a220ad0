"""What operators compute, as pure NumPy functions that know nothing of devices."""
