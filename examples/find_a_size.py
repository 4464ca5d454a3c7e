"""Grows a network while that helps on held-out data, then prunes it while that does no harm."""

import numpy as np

from fastnets import MLPRegressor, grow, prune

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (6000, 2))
y = np.sin(2 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, len(X))
X, X_val, y, y_val = X[:5000], X[5000:], y[:5000], y[5000:]


def train(model: MLPRegressor) -> tuple[MLPRegressor, float]:
    model.fit(X, y, X_val=X_val, y_val=y_val)
    error = np.sqrt(np.mean((model.predict(X_val) - y_val) ** 2))
    print(f"{size_of(model):3} units: error {error:.3f}")
    return model, error


def size_of(model: MLPRegressor) -> int:
    return len(model.intercepts_[0])


best, lowest = train(MLPRegressor(2, "tanh", tol=1e-3, random_state=0))
while True:
    larger, error = train(grow(best, size_of(best)))
    if error > 0.97 * lowest:
        break
    best, lowest = larger, error

while size_of(best) > 2:
    smaller, error = train(prune(best, X, 2))
    if error > 1.03 * lowest:
        break
    best = smaller

print(f"Chosen: {size_of(best)} units")
