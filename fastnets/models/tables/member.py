"""One network of a committee, and its training."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastnets.kernels.lookup.layer import LINK, UNIT_MULTIPLE, Lookup, sum_table, weights_in
from fastnets.kernels.lookup.predict import PackedVotes, Vote
from fastnets.kernels.lookup.training import Factors, pack_lookup, scratch_size, train_lookup
from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import Objective
from fastnets.kernels.training import Plan
from fastnets.models.data.records import Record, require, require_table
from fastnets.models.mlp.architecture import Architecture, flatten
from fastnets.models.mlp.initialization import random_weights
from fastnets.models.tables.encoding import Encoding
from fastnets.models.tables.features import Number
from fastnets.models.tables.folds import part_of
from fastnets.models.tables.goal import Goal
from fastnets.models.training.descent import Descent
from fastnets.models.training.examples import Examples
from fastnets.models.training.progress import Progress
from fastnets.models.training.schedule import Settings
from fastnets.models.training.stretches import Stretches
from fastnets.models.training.trainer import Learner, Trainer
from fastnets.runtime import Array

_FEWEST_STAGES, _MOST_ROWS_PER_STAGE = 12, 2**15
# A stage cannot be cut short, so it takes about a tenth of the time that is allowed at most.
_STAGE_CELLS_PER_SECOND, _FEWEST_STAGE_CELLS = 1e6, 2**18
_WARM_UP, _DECAY_RAMP = 0.05, 0.2  # As shares of the training.
_ROWS_TO_TRUST, _MOST_ROWS_WATCHED = 30, 2000
_ROWS_OF_DOUBT = 20  # A level with this many rows has half the variance of a common one.


class Recipe(NamedTuple):
    layers: tuple[int, ...]
    """The lookup's units, then the dense layers'."""
    activation: str
    rate: float
    decay: float
    factors: Factors
    scales: tuple[float, float, float]
    """The first scales of the lines, the steps and the levels."""
    length: float = 1.0
    """How long it trains, beside the others."""
    fewest_visits: int = 0
    roughness: float = 1.0
    """The size of the first steps and levels, beside that of the lines."""
    multiplies: bool = False
    """Whether it models a skewed target's logarithm, in which effects multiply."""

    def visits(self, n_rows: int) -> float:
        """How many rows it trains on, repeats included."""
        usual = self.length * max(60_000 * (n_rows / 1000) ** 0.6, 2 * n_rows)
        return max(usual, min(self.fewest_visits, 400 * n_rows))


@dataclass(frozen=True)
class Member(Record, stored_as="table_member"):
    layers: tuple[Array, ...]
    """Each has its biases in its first row. The rest of the first is the lookup's table."""
    activation: str
    is_exponential: bool
    weight: float = 1.0

    def check(self) -> None:
        require(self.activation in ACTIVATIONS and len(self.layers) > 1, "a member")
        require(isinstance(self.is_exponential, bool) and math.isfinite(self.weight), "a member")
        n_rows = None
        for layer in self.layers:
            require(n_rows is None or n_rows % UNIT_MULTIPLE == 1, "a member")
            n_rows = 1 + require_table(layer, "a member", n_rows, None, dtypes=[np.float32])[1]

    @property
    def vote(self) -> Vote:
        return Vote(self.layers, self.activation, self.is_exponential, self.weight)


class Wiring(NamedTuple):
    """The lookup layer for an encoding's features."""

    lookup: Lookup
    are_numbers: Array

    @classmethod
    def of(cls, encoding: Encoding) -> "Wiring":
        links, firsts = [], encoding.knots.firsts
        for j, (feature, first) in enumerate(zip(encoding.features, firsts.tolist(), strict=True)):
            anchor, n_knots = first + feature.anchor, len(feature.knots)
            counts = {first + n_knots: feature.n_missing}
            if isinstance(feature, Number):
                heights = dict(enumerate(feature.standard(feature.knots).tolist(), first))
                step = (n_knots - 1) ** -0.5 if n_knots > 2 else 0  # Else the line is the step.
                for row in [*range(anchor + 1, first + n_knots), *range(anchor - 1, first - 1, -1)]:
                    parent = row - 1 if row > anchor else row + 1
                    links.append((row, parent, anchor, j, step, heights[row] - heights[parent]))
            else:
                counts |= dict(enumerate(feature.counts.tolist(), first))
            for row, count in counts.items():
                step = (count / (count + _ROWS_OF_DOUBT)) ** 0.5
                links += [(row, anchor, anchor, j, step, 0.0)] * (count > 0)
        lookup = Lookup(firsts, np.array(links, LINK), len(encoding.knots.knots), 0)
        return cls(lookup, np.array([isinstance(each, Number) for each in encoding.features]))


def train_member(
    wiring: Wiring,
    goal: Goal,
    recipe: Recipe,
    examples: Examples,
    held: Examples,
    seed: int,
    pace: Callable[[float], float],
    seconds: float,
) -> Member:
    """``pace`` hears what share is done after each stage, and may answer with a larger one."""
    (n_units, *hidden), n_rows = recipe.layers, len(examples)
    lookup, multiplies = (
        wiring.lookup._replace(n_units=n_units),
        recipe.multiplies and goal.is_skewed,
    )
    activations = (recipe.activation,) * len(hidden) + ("identity",)
    loss = "poisson" if multiplies else goal.loss
    dense = Architecture(n_units, tuple(hidden), len(goal.typical), activations, loss)
    batch_size = min(n_rows, _batch_size(n_rows, lookup.n_rows))
    affordable = max(seconds * _STAGE_CELLS_PER_SECOND, _FEWEST_STAGE_CELLS) / len(lookup.firsts)
    longest = min(max(affordable, batch_size), _MOST_ROWS_PER_STAGE)
    n_stages = max(_FEWEST_STAGES, math.ceil(recipe.visits(n_rows) / longest))
    length = math.ceil(recipe.visits(n_rows) / n_stages / batch_size) * batch_size
    settings = Settings(beta_2=0.95, tol=None).for_rows(n_rows, examples.dtype)
    stretches = Stretches.of(replace(examples, order=examples.order._replace(seed=seed)), length)
    trainer = Trainer(_learner(lookup, dense, recipe, goal), stretches, settings.step)
    typical = np.log(goal.typical) if multiplies else goal.typical
    first = _first_parameters(wiring, dense, recipe, typical, np.random.default_rng(seed))
    progress = Progress.start(first, "adam")
    watched = part_of(held, 0, _MOST_ROWS_WATCHED)
    descent = Descent(trainer, settings, progress, watched, len(held) >= _ROWS_TO_TRUST)
    done, stride = 0.0, 1 / n_stages
    while done < 1 - 1e-9:
        middle = min(done + stride / 2, (1 + done) / 2)
        rate = recipe.rate * min(middle / _WARM_UP, 1) * (1 - middle)
        decay = recipe.decay * min(middle / _DECAY_RAMP, 1) * _noise(descent, goal)
        plan = Plan(settings.step._replace(rate=rate, decay=decay), batch_size, 0, float(n_rows))
        descent.run_epoch(plan, True)
        done = pace(done + stride)
    layers = _layers(lookup, dense, descent.progress.chosen)
    member = Member(layers, recipe.activation, multiplies)
    return _unbiased(member, lookup, examples) if goal.has_rare_extremes else member


def _unbiased(member: Member, lookup: Lookup, examples: Examples) -> Member:
    """With the targets' mean as its own. Adam and early stopping both slight rare large ones."""
    votes, totals, weight = PackedVotes(lookup.firsts, [member.vote]), [], 1e-30
    for chunk in examples.chunks(_MOST_ROWS_WATCHED):
        weights = chunk.weights.astype(np.float64)
        weight += weights.sum()
        totals.append([weights @ chunk.y, weights @ votes.outputs(chunk.X, 1)])
    wanted, found = np.sum(totals, axis=0) / weight + 1e-30
    last = member.layers[-1].copy()
    last[0] += np.log(wanted / found) if member.is_exponential else wanted - found
    return replace(member, layers=(*member.layers[:-1], last))


def _batch_size(n_rows: int, table_rows: int) -> int:
    """A step costs as much as one example for every few rows of the table."""
    if n_rows < 4000 and table_rows < 400:
        return 64
    return 128 if n_rows < 100_000 and table_rows < 2500 else 256


def _noise(descent: Descent, goal: Goal) -> float:
    """A prior on the weights counts against squared errors in proportion to the noise."""
    if not goal.is_regression:
        return 1.0
    losses = descent.snapshot().validation_losses
    return min(6 * losses[-1] / len(goal.typical), 1) if losses else 0.0


def _learner(lookup: Lookup, dense: Architecture, recipe: Recipe, goal: Goal) -> Learner:
    objective = Objective(loss_parameter=goal.huber_delta)
    model, positions, size = pack_lookup(lookup, dense, objective, recipe.factors)
    cost = model.net.cost + 2 * len(lookup.firsts) * lookup.n_units
    penalized = np.ones(len(positions), bool)
    return Learner(model, train_lookup, None, positions, size, scratch_size(model), cost, penalized)


def _first_parameters(
    wiring: Wiring, dense: Architecture, recipe: Recipe, typical: Array, rng: np.random.Generator
) -> Array:
    layers = [random_weights("he", dense, layer, rng) for layer in range(len(dense.shapes))]
    layers[-1] = 0.3 * layers[-1][0], typical
    sizes = np.full((wiring.lookup.n_rows, 1), recipe.roughness, np.float32)
    sizes[wiring.lookup.links["anchor"]] = 1
    rows = rng.standard_normal((len(sizes), dense.n_inputs), np.float32) * sizes
    line, step, level = recipe.scales
    scales = np.where(wiring.are_numbers[:, None], [line, step], [0, level])
    parts = rows / len(scales) ** 0.5, rng.uniform(-0.5, 0.5, dense.n_inputs), scales
    return flatten([flatten(*zip(*layers, strict=True))], parts).astype(np.float32)


def _layers(lookup: Lookup, dense: Architecture, parameters: Array) -> tuple[Array, ...]:
    weights = weights_in.function(lookup, parameters[dense.n_parameters :])
    table = np.zeros((1 + lookup.n_rows, lookup.n_units), np.float32)
    table[0] = weights.biases
    sum_table(lookup, weights, table[1:])
    coefs, intercepts = dense.split(parameters)
    return table, *map(np.vstack, zip(intercepts, coefs, strict=True))
