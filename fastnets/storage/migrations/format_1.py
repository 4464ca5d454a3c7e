"""Format 1 held ``vars(model)``. Format 2 holds the public attributes, and one record."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastnets.storage.encoding import Node

State = dict[str, Any]

_LOSSES = "squared_error", "absolute_error", "poisson", "logistic", "softmax"
# The attributes that now are read from the record.
_LEARNED = {
    *("X_fit_", "alpha_", "alpha_errors_", "alphas_", "centers_", "classes_", "codes_", "coef_"),
    *("dual_coef_", "high_", "intercept_", "loss_curve_", "low_", "n_centers_", "n_iter_"),
    *("n_neighbors_", "n_samples_fit_", "noise_std_", "points_", "robust_weights_", "scale_"),
    *("sigma_", "sigmas_", "signal_std_", "solver_", "space_", "targets_", "validation_curve_"),
}
_OF_INTERPOLATORS = {"y", "d", "d_shape", "degree", "epsilon", "kernel", "neighbors", "smoothing"}


def to_format_2(model: Node) -> Node:
    state, is_interpolator = model.fields, model.kind == "RBFInterpolator"
    moved = _OF_INTERPOLATORS if is_interpolator else _LEARNED
    kept = {name: value for name, value in state.items() if name[0] != "_" and name not in moved}
    is_fitted = is_interpolator or "n_features_in_" in state
    parts = {
        "attributes": Node("attributes", kept),
        "fitted": _FIT_OF[model.kind](state) if is_fitted else None,
        "output": state.get("_sklearn_output_config", {}),
        "requests": {},
    }
    return Node(model.kind, parts)


def _node(kind: str, **fields: Any) -> Node:
    return Node(kind, fields)


def _training(state: State) -> Node:
    names = "seed", "x_units", "y_units", "progress"
    return Node("training_state", {name: state[f"_{name}_"] for name in names})


def _values(state: State) -> Node:
    return _node("values", shape=state["_target_shape_"])


def _linear(state: State) -> Node:
    slopes, levels = state["_raw_"]
    training = _training(state)
    return _node(
        "linear_fit", outputs=_values(state), training=training, slopes=slopes, levels=levels
    )


def _multilayer(state: State) -> Node:
    a = state["_architecture_"].fields
    loss = _LOSSES[a["loss"]]
    if loss == "squared_error" and state.get("loss") == "huber":  # The two had one number.
        loss = "huber"
    if "_classes_" in state:
        classes = state["_classes_"].fields
        has_one_output = loss == "logistic" and classes["form"] == "labels"
        outputs = _node("classes", **classes, has_one_output=has_one_output)
    elif "_encoder_" in state:
        outputs = _node("own_inputs", shape=(a["n_inputs"],))
    else:
        outputs = _node("values", shape=state["_target_shape_"], are_counts=loss == "poisson")
    return _node(
        "multilayer_fit",
        architecture=Node("mlp_architecture", a | {"loss": loss}),
        outputs=outputs,
        training=_training(state),
        keeps_constants=not state["_network_"].fields["y_scaling"].fields["scale"].all(),
        robust_spread=state.get("_robust_spread_", 1.0),
    )


def _rbf_features(state: State) -> Node:
    layer, scaling = state["_layer_"], state["_input_scaling_"]
    return _node("rbf_features_fit", layer=layer, scaling=scaling, centers=state["centers_"])


def _rbf(state: State) -> Node:
    curve = {"alphas": state.get("alphas_"), "errors": state.get("alpha_errors_")}
    return _node(
        "rbf_fit",
        hidden=_rbf_features(state),
        weights=state["_output_"],
        outputs=state.get("_classes_") or _values(state),
        training=_training(state),
        solver=state["solver_"],
        asked_centers=state["_structure_"]["n_centers"],
        penalty=_node("rbf_penalty", alpha=state.get("alpha_", 0.0), **curve),
        n_iter=state["n_iter_"],
        validation_losses=tuple(state["validation_curve_"]),
        sizes=state.get("_sizes_"),
    )


def _neighbors(state: State) -> Node:
    classes = state.get("classes_")
    return _node(
        "neighbors_fit",
        points=state["points_"],
        space=state["space_"],
        row_weights=state.get("_row_weights_"),
        targets=state.get("targets_", state.get("codes_")),
        classes=classes if classes is None or isinstance(classes, list) else [classes],
        dtype=state["points_"].dtype.name,
    )


def _local(state: State) -> Node:
    rows = {name: state[f"_{name}"] for name in ("sites", "y", "weights", "robust")}
    return _node(
        "local_fit",
        observations=Node("local_observations", rows),
        settings=state["_settings"],
        x_scaling=state["_scaling"],
        y_scaling=state["_y_scaling"],
        weight_unit=state["_weight_unit"],
        dtype=state["_dtype"],
        robust_weights=state["robust_weights_"],
    )


def _regularization(state: State) -> Node:
    shown = "dual_coef", "intercept", "signal_std", "sigma", "alpha", "solver", "n_iter"
    return _node(
        "regularization_fit",
        rows=state["X_fit_"],
        row_weights=state["_weights"],
        coordinates=state["_coordinates"],
        kernel=state["_kernel"],
        width=state["_sigma"],
        has_intercept=state["_has_intercept"],
        dtype=state["X_fit_"].dtype.name,
        **{name: state[f"{name}_"] for name in shown},
        alphas=state.get("alphas_"),
        alpha_errors=state.get("alpha_errors_"),
    )


def _interpolation(state: State) -> Node:
    return _node(
        "interpolation_fit",
        **{name: state[name] for name in _OF_INTERPOLATORS - {"degree", "kernel"}},
        **{name: state[f"_{name}"] for name in ("columns", "is_complex", "unit", "values")},
        problem=state["_problem"],
        solution=state.get("_solution"),
    )


def _thermometer(state: State) -> Node:
    n_bits = np.size(state["_fractions_"])
    return _node("thermometer_fit", low=state["low_"], high=state["high_"], n_bits=n_bits)


_FIT_OF: dict[str, Callable[[State], Node]] = {
    "Autoencoder": _multilayer,
    "KNeighborsClassifier": _neighbors,
    "KNeighborsRegressor": _neighbors,
    "LinearRegressor": _linear,
    "LocallyWeightedRegressor": _local,
    "MLPClassifier": _multilayer,
    "MLPRegressor": _multilayer,
    "NearestNeighbors": _neighbors,
    "RBFFeatures": _rbf_features,
    "RBFInterpolator": _interpolation,
    "RBFNetworkClassifier": _rbf,
    "RBFNetworkRegressor": _rbf,
    "RegularizationNetwork": _regularization,
    "ThermometerEncoder": _thermometer,
}
