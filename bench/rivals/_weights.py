"""The first weights of the rivals in the `mlp` cases. A short run's error depends on them."""


def fan_in_weights(rng, n_in, n_out, dtype):
    """One layer's weights and biases, as `init="fan_in"` and PyTorch draw them."""
    weights = (rng.uniform(-1, 1, (n_in + 1, n_out)) / n_in**0.5).astype(dtype)
    return weights[:-1], weights[-1]
