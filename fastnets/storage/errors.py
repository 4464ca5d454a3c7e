"""The error for a file that cannot be loaded."""


class ModelFileError(ValueError):
    """The file is damaged, is not a fastnets model, or needs a newer fastnets."""
