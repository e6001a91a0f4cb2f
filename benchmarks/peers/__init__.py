"""One module a package; each `main` prints rows of the table of timings."""
