import copy
import json
import os
import pickle
import re
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from settings_of_format_1 import CASES, course
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stored_models import FOLDER, LABELS, NORM, RECIPES, STEPS, X, Y, answers

import fastnets as fn
from fastnets.kernels.distances import METRICS
from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.rbf.shapes import SHAPES
from fastnets.models.local.regressor import KERNELS as WEIGHT_KERNELS
from fastnets.models.mlp.regressor import _LOSSES
from fastnets.storage import files as storage
from fastnets.storage.encoding import Encoder
from fastnets.storage.objects import MODELS, described
from fastnets.storage.replacing import replacing

CURRENT = FOLDER / f"v{storage.VERSION}"
FILES = sorted(set(FOLDER.glob("v*/*.npz")) - set(FOLDER.glob("v*/expected.npz")))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("storage") / "model.npz"


def reloaded(model, path):
    fn.save(model, path)
    return fn.load(path)


def contents(model):
    encoder = Encoder()
    tree = encoder.encode(described(model), "")
    return tree, {name: (a.dtype, a.shape, a.tobytes()) for name, a in encoder.arrays.items()}


def opened(path):
    with np.load(path) as archive:
        members = dict(archive)
    return json.loads(members.pop("header").tobytes()), members


def forge(path, header, members):
    """Writes a file whose checksum is right."""
    members = {**members, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    del members["checksum"]
    np.savez(path, **members, checksum=storage._checksum(members))


def test_every_model_has_a_name_and_a_stored_file():
    public = [getattr(fn, name) for name in fn.__all__]
    assert {*MODELS.values()} == {fn.RBFInterpolator, *(c for c in public if hasattr(c, "fit"))}
    assert {type(fn.load(CURRENT / f"{name}.npz")) for name in RECIPES} == {*MODELS.values()}


SETTINGS = {
    "linear": {"solver": ["adam"], "alpha": [0.5], "fit_intercept": [False]},
    "mlp_regressor": {
        "loss": list(_LOSSES),
        "activation": [*ACTIVATIONS, ["relu", "tanh"]],
        "output_activation": ["logistic"],
        "solver": ["sgd", "lbfgs"],
        "hidden_layer_sizes": [(), 4],
        "skip_connections": [True],
        "n_shards": [2],
    },
    "mlp_classifier": {"loss": ["squared_error"], "class_weight": ["balanced", {"low": 2}]},
    "autoencoder": {"hidden_layer_sizes": [()]},
    "neighbors_regressor": {"metric": [*METRICS, "cosine", "l1"], "weights": ["distance"]},
    "local": {
        "kernel": list(WEIGHT_KERNELS),
        "degree": [0, 2],
        "span": [None, 2.0],
        "bandwidth": [2.0],
        "solver": ["gradient"],
    },
    "regularization": {
        "kernel": ["thin_plate_spline"],
        "alpha": [0.1, "gcv", "validation"],
        "solver": ["cg"],
        "norm": [NORM],
        "fit_intercept": [False],
    },
    "rbf_regressor": {
        "solver": ["direct", "svd", "cg", "sgd", "hybrid"],
        "covariance": list(SHAPES),
        "centers": ["random", X[:6]],
        "fit_intercept": [False],
    },
    "rbf_features": {"covariance": list(SHAPES), "sigma": ["dmax"]},
    "thermometer": {"value_range": [(-1, 1)]},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_can_be_stored(name, path):
    model, y = RECIPES[name](), LABELS if "classifier" in name else abs(Y)
    unscaled = {"standardize": [False]} if hasattr(model, "standardize") else {}
    for parameter, values in (SETTINGS[name] | unscaled).items():
        for value in values:
            varied = clone(model).set_params(**{parameter: value}).fit(X, y)
            np.testing.assert_array_equal(answers(reloaded(varied, path)), answers(varied))


@pytest.mark.parametrize("name", RECIPES)
def test_a_file_and_a_pickle_keep_the_same_state(name, path):
    model = RECIPES[name]()
    expected = answers(model)
    for twin in (reloaded(model, path), pickle.loads(pickle.dumps(model))):
        assert vars(twin).keys() == vars(model).keys()
        assert contents(twin) == contents(model)
        np.testing.assert_array_equal(answers(twin), expected)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_stored_files_still_answer(file):
    with np.load(file.with_name("expected.npz")) as expected:
        found = answers(fn.load(file), expected["queries"])
        np.testing.assert_allclose(found, expected[file.stem], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_training_goes_on_from_format_1_as_it_would_have(name):
    folder = FOLDER / "v1" / "settings"
    with np.load(folder / "expected.npz") as expected:
        found = course(fn.load(folder / f"{name}.npz"), name)
        np.testing.assert_allclose(found, expected[name], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["linear_sgd", "mlp_regressor", "rbf_regressor"])
def test_training_goes_on_as_if_never_saved(name, path):
    model = RECIPES[name]().set_params(warm_start=True)
    twin = reloaded(model, path)
    np.testing.assert_array_equal(answers(twin.fit(X, Y)), answers(model.fit(X, Y)))
    assert twin.n_iter_ == 6


@pytest.mark.parametrize(
    "name",
    [
        "mlp_regressor",
        *(pytest.param(n, marks=pytest.mark.slow) for n in RECIPES if n != "mlp_regressor"),
    ],
)
def test_a_model_predicts_and_trains_on_under_another_vector_width(name, path, run_python):
    from fastnets.runtime.target import VECTOR_BYTES

    code = f"""
        import sys
        sys.path.append({str(FOLDER)!r})
        import fastnets as fn
        from stored_models import LABELS, X, Y, answers
        model = fn.load({str(path)!r})
        found = [answers(model).tolist()]
        if hasattr(model, "partial_fit"):
            model.partial_fit(X, LABELS if hasattr(model, "classes_") else Y)
        print([*found, answers(model).tolist()])
    """
    model = RECIPES[name]()
    fn.save(model, path)
    other = "256" if VECTOR_BYTES == 16 else "128"
    before, after = json.loads(run_python(code, FASTNETS_VECTOR_BITS=other))
    np.testing.assert_allclose(before, answers(model), rtol=1e-7, atol=1e-9)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, LABELS if hasattr(model, "classes_") else Y)
        assert not np.allclose(before, after)
    np.testing.assert_allclose(after, answers(model), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "value",
    [
        {0: 1.0, "a": 2, (1, 2): None, True: [3], np.int8(4): b"\0"},
        (1, [2.5, (float("inf"), -0.0)], 2**80, "é\ud800"),
        [np.float32(0.1), np.float64("nan"), np.bool_(True), np.str_("a"), np.str_("")],
        [np.ones((2, 3), np.float32).T, np.arange(9)[::2], np.empty((0, 2)), np.array(1.5)],
        [np.array(["a", 1, None], object), np.array(["2020-01-01"], "M8[D]"), np.array([b"x"])],
    ],
)
def test_parameters_keep_their_types(value, path):
    assert repr(reloaded(fn.MLPClassifier(class_weight=value), path).class_weight) == repr(value)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
def test_random_generators_go_on(kind, bits, path):
    generator = kind(getattr(np.random, bits)(5))
    generator.normal()
    twin = reloaded(fn.MLPRegressor(random_state=generator), path).random_state
    assert type(twin) is kind
    np.testing.assert_array_equal(twin.normal(size=700), generator.normal(size=700))


def test_frames_labels_and_infinite_scales(path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(c=1.0)
    classifier = fn.MLPClassifier((5,), class_weight={"low": 2}, **STEPS)
    for model in (
        classifier.fit(frame, pd.Series(LABELS)),
        fn.LocallyWeightedRegressor(span=0.5).fit(frame, Y),
    ):
        twin = reloaded(model, path)
        np.testing.assert_array_equal(twin.predict(frame), model.predict(frame))
        with pytest.raises(ValueError, match="feature names"):
            twin.predict(frame[["b", "a", "c"]])
    features = fn.RBFFeatures(centers=frame[:3]).set_output(transform="pandas").fit(frame)
    assert reloaded(features, path).transform(frame).equals(features.transform(frame))


@pytest.mark.parametrize("degree", [-1, 1])
@pytest.mark.parametrize("neighbors", [None, 12])
def test_interpolators_of_complex_values(degree, neighbors, path):
    model = fn.RBFInterpolator(X, X[:, :2] * 1j + 1, neighbors, 0.1, "gaussian", 1.0, degree)
    np.testing.assert_array_equal(answers(reloaded(model, path)), answers(model))


def test_a_pipeline_of_our_steps(path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    coding = make_pipeline(fn.ThermometerEncoder(3), "passthrough").set_output(transform="pandas")
    pipeline = make_pipeline(coding, fn.MLPClassifier(5, **STEPS))
    assert repr(reloaded(pipeline, path)) == repr(pipeline)
    twin = reloaded(pipeline.fit(frame, LABELS), path)
    np.testing.assert_array_equal(twin.predict_proba(frame), pipeline.predict_proba(frame))
    assert twin[0].transform(frame).equals(coding.transform(frame))
    with pytest.raises(TypeError, match="step 'standardscaler'"):
        fn.save(make_pipeline(make_pipeline(StandardScaler()), fn.LinearRegressor()), path)


def test_what_cannot_be_saved_is_named(path):
    class Mine(fn.LinearRegressor):
        pass

    with pytest.raises(TypeError, match="learning_rate: it holds a function"):
        fn.save(fn.MLPRegressor(learning_rate=lambda epoch: 1.0), path)
    with pytest.raises(TypeError, match=r"own models.*Mine"):
        fn.save(Mine(), path)
    with pytest.raises(OSError, match="folder"):
        fn.save(fn.LinearRegressor(), path.parent)


@pytest.mark.parametrize("error", [OSError("No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_whole(error, tmp_path, monkeypatch):
    def fail(file, **members):
        file.write(b"half")
        raise error

    fn.save(fn.LinearRegressor(alpha=1), tmp_path / "model")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(error)):
        fn.save(fn.LinearRegressor(alpha=2), tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    assert fn.load(tmp_path / "model").alpha == 1


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    fn.save(fn.LinearRegressor(alpha=2), tmp_path / "link")
    assert fn.load(tmp_path / "real").alpha == 2
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name != "posix" or os.getuid(), reason="only root gives files away")
def test_saving_again_keeps_the_owner(path):
    path.touch()
    os.chown(path, 1234, 4321)
    fn.save(fn.LinearRegressor(), path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


def test_drafts_of_killed_saves_do_not_pile_up(tmp_path, run_python):
    for attempt in range(2):
        run_python(f"""
            import os, fastnets as fn
            os.fsync = lambda file: os._exit(0)
            fn.save(fn.LinearRegressor(), {str(tmp_path / str(attempt))!r})
        """)
        assert len(os.listdir(tmp_path)) == 1
    with replacing(tmp_path / "slow") as file:
        fn.save(fn.LinearRegressor(), tmp_path / "quick")
        file.write(b"still at work")
    assert sorted(os.listdir(tmp_path)) == ["quick", "slow"]


def test_errors_name_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.npz'$"):
        fn.save(fn.LinearRegressor(), tmp_path / "absent" / "model.npz")


def test_metadata_requests_are_kept(path):
    with config_context(enable_metadata_routing=True):
        model = fn.LinearRegressor().set_fit_request(sample_weight="w").fit(X, Y)
        model.set_score_request(sample_weight=False)
    routing = reloaded(model, path).get_metadata_routing()
    assert routing.fit.requests["sample_weight"] == "w"
    assert routing.score.requests["sample_weight"] is False


@pytest.mark.parametrize("name", RECIPES)
def test_files_hold_no_private_name_and_no_numbered_loss(name):
    header = json.dumps(opened(CURRENT / f"{name}.npz")[0])
    assert not re.search(r'"_\w+":|"loss": \d', header)


def test_foreign_newer_and_edited_files(path):
    def refused(cause):
        with pytest.raises(fn.ModelFileError, match=cause):
            fn.load(path)

    header, members = opened(CURRENT / "linear.npz")
    for data in (b"", pickle.dumps(fn.LinearRegressor())):
        path.write_bytes(data)
        refused("not a fastnets model")
    np.savez(path, x=X)
    refused("not a fastnets model")
    forge(path, {**header, "version": storage.VERSION + 1}, members)
    refused("Upgrade fastnets")
    forge(path, {**header, "model": {"Forest": {}}}, members)
    refused("'Forest', which this version of fastnets does not know")
    header["model"]["LinearRegressor"]["attributes"]["attributes"]["predict"] = 1
    forge(path, header, members)
    refused("hide a method")
    with np.load(CURRENT / "linear.npz") as archive:
        whole, name = dict(archive), next(iter(members))
    np.savez(path, **{**whole, name: whole[name] + 1})
    refused("checksum")
    np.savez(path, **{**whole, name: np.array([print], object)})
    refused("damaged")
    np.savez_compressed(path, **whole, padding=np.zeros(10**6))
    refused("more bytes")
    with pytest.raises(FileNotFoundError):
        fn.load(path.with_name("absent"))


def test_a_shape_is_not_taken_on_trust(path):
    path.write_bytes((CURRENT / "linear.npz").read_bytes())
    with zipfile.ZipFile(path, "a") as archive, archive.open("huge.npy", "w") as member:
        claim = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(member, claim)
    with pytest.raises(fn.ModelFileError, match="does not match its shape"):
        fn.load(path)


def test_the_other_byte_order_loads(path):
    header, members = opened(CURRENT / "mlp_regressor.npz")
    forge(path, header, {name: a.astype(a.dtype.newbyteorder()) for name, a in members.items()})
    assert contents(fn.load(path)) == contents(fn.load(CURRENT / "mlp_regressor.npz"))


@settings(max_examples=300)
@given(st.floats(0, 1), st.integers(0, 6), st.binary(max_size=6), st.booleans())
def test_damaged_bytes_are_refused_or_harmless(path, place, n_removed, inserted, truncates):
    data = (CURRENT / "neighbors.npz").read_bytes()
    at = int(place * len(data))
    path.write_bytes(data[:at] + inserted + (b"" if truncates else data[at + n_removed :]))
    try:
        model = fn.load(path)
    except fn.ModelFileError:
        return
    assert contents(model) == contents(fn.load(CURRENT / "neighbors.npz"))


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("interpolator", "solution"),
        ("interpolator_local", "problem"),
        ("linear", "training"),
        ("local", "observations"),
        ("mlp_regressor", "training"),
        ("neighbors", "space"),
        ("rbf_regressor", "hidden"),
        ("regularization", "dual_coef"),
    ],
)
def test_short_arrays_are_refused_even_with_a_right_checksum(name, field, path):
    header, members = opened(CURRENT / f"{name}.npz")
    [model] = header["model"].values()
    [fit] = model["fitted"].values()
    used = [key for key, a in members.items() if a.ndim and f'"{key}"' in json.dumps(fit[field])]
    assert used
    for key in used:
        forge(path, header, {**members, key: members[key][..., :-1]})
        with pytest.raises(fn.ModelFileError, match="inconsistent"):
            fn.load(path)


def test_an_inconsistent_model_is_not_saved(path):
    model = fn.load(CURRENT / "neighbors_regressor.npz")
    model._fitted = replace(model._fitted, row_weights=np.ones(3))
    with pytest.raises(ValueError, match="sample weights is inconsistent"):
        fn.save(model, path)


def forgeries(header, members):
    """The file with one array or one whole number changed."""

    def variants(node):
        if type(node) is int:
            yield from (-1, node + 1, 10**6)
        elif isinstance(node, list | dict):
            for key in node if isinstance(node, dict) else range(len(node)):
                for variant in variants(node[key]):
                    changed = copy.copy(node)
                    changed[key] = variant
                    yield changed

    [(name, state)] = header["model"].items()
    for variant in variants(state["fitted"]):
        yield {**header, "model": {name: {**state, "fitted": variant}}}, members
    for key, a in members.items():
        if a.ndim and a.dtype.kind in "fi":
            wild = a * np.nan if a.dtype.kind == "f" else a + 10**6
            for variant in (a[:-1], a[..., :0], np.tile(a, 2), a[None], a.astype(np.int8), wild):
                yield header, {**members, key: variant.copy()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RECIPES)
def test_no_forged_file_makes_a_kernel_overstep(name, path):
    """Also run this with NUMBA_BOUNDSCHECK=1, which turns a stray access into an error."""
    n_refused, faults = 0, []
    for header, members in forgeries(*opened(CURRENT / f"{name}.npz")):
        forge(path, header, members)
        try:
            model = fn.load(path)
            answers(model)
            if hasattr(model, "partial_fit"):
                model.partial_fit(X, LABELS if hasattr(model, "classes_") else Y)
        except fn.ModelFileError:
            n_refused += 1
        except (ValueError, IndexError, RuntimeError) as error:
            faults += [error] * (not isinstance(error, ValueError))
    assert n_refused
    assert not faults
