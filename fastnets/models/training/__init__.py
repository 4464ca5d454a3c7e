"""The training loop that the linear, multilayer and RBF models share."""
