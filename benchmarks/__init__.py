"""Times unischema-io beside its peers. Run `python -m benchmarks --help`.

Peers load these modules in environments of their own, so a module imports only the standard library and
NumPy at its top, and everything else inside the function that needs it.
"""
