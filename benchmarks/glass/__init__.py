"""The figures of Nicolaou et al., Signature of Glassy Dynamics in DMD, at any size.

Each module runs as `python -m benchmarks.glass.NAME --size N`. Work is kept in the
output folder as it is done, so the same command resumes after an interruption.
"""
