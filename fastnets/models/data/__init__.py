"""Users' data on its way to the kernels: checks, layouts, units and repeated rows."""
