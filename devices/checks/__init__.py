"""The sanitizer: one file for each family of checks, and one that gathers their findings."""
