"""Many runs: validation against measurements, and calibration."""

__all__: list[str] = []
