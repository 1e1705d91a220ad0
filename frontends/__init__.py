"""Front ends: users' unmodified programs, turned into launches."""
