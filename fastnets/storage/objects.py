"""Models and their records as plain nodes, and back. Each is checked on the way in and out."""

import inspect
from dataclasses import fields
from typing import Any

import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

import fastnets
from fastnets.models.data.records import Record, require
from fastnets.models.estimator.base import Estimator
from fastnets.models.estimator.state import Model
from fastnets.storage.encoding import Node

# Importing the models also makes their records known.
_CLASSES = (getattr(fastnets, name) for name in fastnets.__all__ if name[0].isupper())
MODELS: dict[str, type] = {cls.__name__: cls for cls in _CLASSES if issubclass(cls, Model)}
# Not its memory, which is a folder of this machine, and only speeds up fit.
_PIPELINE_FIELDS = "steps", "transform_input", "verbose"
_ROUTED_METHODS = "fit", "partial_fit", "predict", "transform", "inverse_transform", "score"


def is_storable(model: Any) -> bool:
    return type(model) is Pipeline or type(model) in MODELS.values()


def described(value: Any) -> Any:
    """A file that would not load must not replace one that does, so this checks too."""
    if type(value) in (list, tuple):
        return type(value)(map(described, value))
    if isinstance(value, Record):
        own = {field.name: described(getattr(value, field.name)) for field in fields(value)}
        value.check()
        return Node(value.stored_as, own)
    if type(value) is Pipeline:
        _refuse_foreign_steps(value)
        return Node("Pipeline", {key: described(getattr(value, key)) for key in _PIPELINE_FIELDS})
    if type(value) not in MODELS.values():
        return value
    state = vars(value)
    parts = {
        "attributes": Node("attributes", {k: described(state[k]) for k in state if k[0] != "_"}),
        "fitted": described(state.get("_fitted")),
        "output": state.get("_sklearn_output_config", {}),
        "requests": _requests_of(state.get("_metadata_request")),
    }
    _check(value)
    return Node(type(value).__name__, parts)


def built(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(built, value))
    if not isinstance(value, Node):
        return value
    if value.kind == "Pipeline":
        pipeline = Pipeline(**{name: built(value.fields[name]) for name in _PIPELINE_FIELDS})
        _refuse_foreign_steps(pipeline)
        return pipeline
    if value.kind in MODELS:
        return _model(MODELS[value.kind], **value.fields)
    if value.kind not in Record.by_name:
        raise ValueError(
            f"It holds a {value.kind!r}, which this version of fastnets does not know."
        )
    record = Record.by_name[value.kind](**{k: built(v) for k, v in value.fields.items()})
    record.check()
    return record


def _refuse_foreign_steps(pipeline: Pipeline) -> None:
    for name, step in pipeline.steps:
        if not (step in (None, "passthrough") or is_storable(step)):
            raise TypeError(
                f"Cannot save the step {name!r}: {type(step).__name__} is not one of fastnets' own "
                "models. Use pickle or joblib."
            )


def _model(cls: type, attributes: Node, fitted: Node | None, output: Any, requests: Any) -> Any:
    model: Any = object.__new__(cls)
    for name, value in attributes.fields.items():
        if name[0] == "_" or hasattr(inspect.getattr_static(cls, name, None), "__get__"):
            raise ValueError(f"Its {name} would hide a method or property.")
        setattr(model, name, built(value))
    if fitted is not None:
        model._fitted = built(fitted)
    if output:
        model.set_output(**output)
    with sklearn.config_context(enable_metadata_routing=True):
        for method in requests.keys() & _ROUTED_METHODS:
            getattr(model, f"set_{method}_request")(**requests[method])
    _check(model)
    return model


def _check(model: Model) -> None:
    if not isinstance(model, Estimator):
        require(isinstance(model._fitted, Record), "the model")
        return
    model.get_params()  # Raises if one is missing.
    is_fitted = model.__sklearn_is_fitted__()
    n_features = len(model._fitted.typical_row) if is_fitted else None
    require(vars(model).get("n_features_in_") == n_features, "the features")


def _requests_of(request: MetadataRequest | None) -> dict[str, dict[str, Any]]:
    """What ``set_fit_request`` and the like were told."""
    if request is None:
        return {}
    asked = {method: getattr(request, method).requests for method in _ROUTED_METHODS}
    told = {m: {k: v for k, v in each.items() if v is not None} for m, each in asked.items()}
    return {method: each for method, each in told.items() if each}
