"""The comparison on tables. Run it with `python -m bench.tables`."""
