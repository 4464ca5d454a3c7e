"""Chooses a committee: every recipe has a trial, and those that earn a say train on more folds."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax

from fastnets.kernels.examples import Chunk
from fastnets.kernels.lookup.predict import PackedVotes
from fastnets.kernels.lookup.training import Factors
from fastnets.kernels.randomness import mix
from fastnets.models.tables.folds import MOST_FOLDS, Folds
from fastnets.models.tables.goal import Goal
from fastnets.models.tables.member import Member, Recipe, Wiring, train_member
from fastnets.models.tables.workshop import Job, Workshop
from fastnets.runtime import Array

RECIPES = (
    # Shallow and smooth: the best alone.
    Recipe((128, 64), "silu", 0.017, 1.6, Factors(2.8, 2.2, 9.0), (0.5, 1, 0.5), multiplies=True),
    # Sharp and long, for tables with little noise.
    Recipe((64, 64, 64), "relu", 0.01, 0.4, Factors(1.7, 4.5, 9.0), (1, 1, 1), 1.5, 200_000),
    # Heavily decayed and mostly steps, for much noise and many useless columns.
    Recipe(
        (64, 64, 64),
        "relu",
        0.025,
        3.0,
        Factors(2.1, 4.2, 4.0),
        (0.5, 3, 1),
        roughness=0.0,
        multiplies=True,
    ),
)
_ROWS_FOR_TRIAL, _MOST_TRIAL_ROUNDS = 400, 2
_LEAST_SAY = 0.12
_MOST_NUMBERS_TO_WEIGH = 2**17
_BUDGET = 9.0  # The members' lengths together, for a thousand rows.


class Seat(NamedTuple):
    """The members of a round hold out the same fold."""

    recipe: Recipe
    round: int


class Jury(NamedTuple):
    """The members that held some rows out, those rows, and each member's outputs for them."""

    members: list[Member]
    rows: Chunk
    votes: Array

    @property
    def outputs(self) -> Array:
        return np.tensordot([member.weight for member in self.members], self.votes, 1)


@dataclass
class Selection:
    wiring: Wiring
    goal: Goal
    folds: Folds
    workshop: Workshop
    seed: int
    _members: dict[Seat, Member] = field(default_factory=dict)
    _votes: dict[Seat, Array] = field(default_factory=dict)
    _held: dict[int, Chunk] = field(default_factory=dict)

    def choose(self, n_members: int | None) -> tuple[list[Member], list[Jury]]:
        """The weighted members, and a jury for each fold that they used."""
        visits = self._work(Seat(recipe, 0) for recipe in RECIPES)
        if most := self.workshop.most_jobs(visits * len(self.wiring.lookup.firsts)):
            n_members = min(most, n_members or most)
        recipes = list(RECIPES[:n_members])
        n_trials = min(-(-_ROWS_FOR_TRIAL // len(self.folds.held(0))), _MOST_TRIAL_ROUNDS)
        n_trials = min(n_trials, n_members // len(recipes)) if n_members else n_trials
        costliest = [max(recipes, key=lambda each: each.visits(self.folds.n_rows))]
        trials = [Seat(recipe, round) for round in range(n_trials) for recipe in recipes]
        self.workshop.expect(self._work({*trials, *self._seats(costliest, n_trials, n_members)}))
        self._train(trials)
        recipes = [each for each, say in self._says(recipes).items() if say >= _LEAST_SAY]
        seats = self._seats(recipes, n_trials, n_members)
        while self._work(seats) and not self.workshop.has_time_for(self._work(seats)):
            seats.pop()
        self.workshop.expect(self._work(seats))
        self._train(seats)
        says = self._says(recipes)
        by_fold = [[s for s in seats if self._fold(s) == fold] for fold in range(len(self.folds))]
        by_fold = [own for own in by_fold if {seat.recipe for seat in own} == {*recipes}]
        sharpness = self._sharpness([self._jury(own, says, 1) for own in by_fold])
        juries = [self._jury(own, says, sharpness) for own in by_fold]
        return self._weighted(seats, says, sharpness), juries

    def _seats(self, recipes: list[Recipe], n_trials: int, n_members: int | None) -> list[Seat]:
        """Large tables get fewer rounds, since each member alone does better there."""
        budget = _BUDGET * (max(self.folds.n_rows, 1000) / 1000) ** -0.2
        n_rounds = min(round(budget / sum(each.length for each in recipes)), MOST_FOLDS)
        n_rounds = n_members or max(n_rounds, n_trials)
        return [Seat(recipe, round) for round in range(n_rounds) for recipe in recipes][:n_members]

    def _fold(self, seat: Seat) -> int:
        return seat.round % len(self.folds)

    def _work(self, seats: Iterable[Seat]) -> float:
        """Of those that are not trained yet."""
        return sum(s.recipe.visits(self.folds.n_rows) for s in seats if s not in self._members)

    def _train(self, seats: Iterable[Seat]) -> None:
        jobs = {}
        for seat in (seat for seat in seats if seat not in self._members):
            fold, seed = (
                self._fold(seat),
                mix(mix(self.seed, seat.round), RECIPES.index(seat.recipe)),
            )
            rows = self.folds.training(fold), self.folds.held(fold)
            train = partial(train_member, self.wiring, self.goal, seat.recipe, *rows, abs(seed))
            jobs[seat] = Job(train, self._work([seat]))
            if fold not in self._held:
                self._held[fold] = rows[1].sample(len(rows[1]))
        for seat, member in zip(jobs, self.workshop.run([*jobs.values()]), strict=True):
            alone = PackedVotes(self.wiring.lookup.firsts, [member.vote])
            self._members[seat] = member
            self._votes[seat] = alone.outputs(self._held[self._fold(seat)].X, 1).astype(np.float64)

    def _says(self, recipes: list[Recipe]) -> dict[Recipe, float]:
        """The mixture that best predicts the held rows. Without evidence, all have equal shares."""
        if len(recipes) == 1:
            return {recipes[0]: 1.0}
        rounds = sorted({seat.round for seat in self._members})
        rounds = [k for k in rounds if all(Seat(each, k) in self._members for each in recipes)]
        votes = np.hstack([[self._votes[Seat(each, k)] for each in recipes] for k in rounds])
        targets, weights = _joined([self._held[k % len(self.folds)] for k in rounds])
        n = max(_MOST_NUMBERS_TO_WEIGH // targets.shape[1], _ROWS_FOR_TRIAL)

        def badness(logits: Array) -> float:
            outputs = np.einsum("r,rik->ik", softmax(logits), votes[:, :n])
            return self.goal.surprise(outputs, targets[:n], weights[:n]) + logits @ logits / 2

        best = minimize(badness, np.zeros(len(recipes)), options={"gtol": 0.01, "maxiter": 20}).x
        return dict(zip(recipes, softmax(best).tolist(), strict=True))

    def _sharpness(self, juries: list[Jury]) -> float:
        """The factor on the logits that calibrates the held rows' probabilities."""
        if self.goal.is_regression:
            return 1.0
        outputs = np.concatenate([jury.outputs for jury in juries])
        targets, weights = _joined([jury.rows for jury in juries])

        def badness(log: float) -> float:
            return (
                self.goal.surprise(outputs * np.exp(log), targets, weights) + (log / 0.2) ** 2 / 2
            )

        return float(np.exp(minimize_scalar(badness, bounds=(-2, 2), options={"xatol": 0.003}).x))

    def _weighted(self, seats: list[Seat], says: dict[Recipe, float], total: float) -> list[Member]:
        recipes = [seat.recipe for seat in seats]
        weights = [total * says[each] / recipes.count(each) for each in recipes]
        return [replace(self._members[s], weight=w) for s, w in zip(seats, weights, strict=True)]

    def _jury(self, seats: list[Seat], says: dict[Recipe, float], total: float) -> Jury:
        votes = np.array([self._votes[seat] for seat in seats])
        return Jury(self._weighted(seats, says, total), self._held[self._fold(seats[0])], votes)


def _joined(chunks: list[Chunk]) -> tuple[Array, Array]:
    """The targets and the weights."""
    targets, weights = zip(*((chunk.y, chunk.weights) for chunk in chunks), strict=True)
    return np.concatenate(targets, dtype=np.float64), np.concatenate(
        weights, dtype=np.float64
    ) + 1e-30
