"""Models in files: the container, the encoding of their state, and the migrations."""
