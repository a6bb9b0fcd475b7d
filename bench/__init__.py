"""The benchmark: run it with `./dev bench`."""
