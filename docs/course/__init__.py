"""The course, which `xpusim examples` copies out."""
