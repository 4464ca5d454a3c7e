"""Training rules with every setting spelled out, so that rivals do the same arithmetic."""

EPOCHS = 10
PLAIN = {
    "max_iter": EPOCHS,
    "tol": None,
    "early_stopping": False,
    "learning_rate": "constant",
    "learning_rate_init": 1e-3,
    "alpha": 0.0,
    "shuffle": True,
    "random_state": 0,
}
PER_SAMPLE = PLAIN | {"solver": "sgd", "batch_size": 1, "momentum": 0.0}
MOMENTUM = PER_SAMPLE | {"momentum": 0.9, "learning_rate_init": 1e-4}
ADAM = PLAIN | {"solver": "adam", "batch_size": 128}
