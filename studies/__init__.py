"""Many runs: validation against measurements, and calibration."""
