"""The forward step of a discrete filter, in a circuit. Agents and `aifsim infer` both use it.

    prediction     p(s') = Σₛ Πₙ Bₙ(s'ₙ | s, u) · q(s)
    conditioning   q(s) = p(s) · Πₘ Aₘ(oₘ | s, u) / Z,  where ln Z is the log evidence

With one cluster of all the factors it is exact, and works in any ring; so it is with one for each
independent group. Otherwise each result is projected onto the clusters, in `Ring.GUARDED`; or
conditioned in logs, which a density needs.
"""

import functools
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import attrs

from aifsim.circuits.elimination import Elimination
from aifsim.circuits.kernel.codes import TINY
from aifsim.circuits.ordering import find_order
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Dim, Ring, Tensor, contract
from aifsim.filtering.forest import Belief, Forest
from aifsim.filtering.prediction import Prediction
from aifsim.model.dynamic import Model
from aifsim.model.readings import Reading
from aifsim.model.table import Table

_EXTREME = -170.0  # the log of a likelihood so small that two of them risk underflow
_ABSORBED_CELLS = 2**20  # readings that span clusters go in together while this is enough

Actions = Mapping[str, Tensor]  # each control's weights over its labels


def with_actions(
    tensors: Sequence[Tensor], actions: Actions, keep: Sequence[Dim] = ()
) -> list[Tensor]:
    """`tensors`, and the weights of each control that they read or that is in `keep`."""
    read = {*keep, *(dim for tensor in tensors for dim in tensor.dims)}
    return [*tensors, *(weights for name, weights in actions.items() if name in read)]


class Likelihoods(NamedTuple):
    """The likelihood of a tick's readings: the product of `tensors`, times exp(`log_scale`)."""

    tensors: list[Tensor]
    log_scale: Rows | None  # None where all the readings are labels


def _positive_exp(logs: Rows) -> Rows:
    """As `Ring.GUARDED` has it: 0 only for -inf, and otherwise at least 1e-300."""
    return (logs > -math.inf).choose(logs.exp().maximum(TINY), 0.0)


class ForwardStep:
    """Builds the parts of a discrete filter's forward step in the circuit of `numbers`.

    `numbers` has what `model` learns or fits. Beliefs and actions are probabilities, or
    their logs if `ring` is on logs. `Forest.read` gives a belief.
    """

    def __init__(self, model: Model, numbers: Rows, ring: Ring) -> None:
        self._model, self._numbers, self._ring = model, numbers, ring
        self._circuit = numbers.circuit

    def read_actions(self) -> Actions:
        """Adds an input with each control's index, and gives their `weights`."""
        return self.weights(self._model.indices(self._circuit, self._model.controls))

    def weights(self, indices: Mapping[str, Rows]) -> Actions:
        """Each control's entry of `indices` as a vector. Missing, -1, is every action alike."""
        actions = {}
        for name, weights in self._model.one_hot(indices).items():
            if self._ring == Ring.MAX_PLUS:  # the best of equal cases is any one, and not a share
                weights = weights > 0.0
            actions[name] = Tensor.of(self._circuit, weights, [name]).within(self._ring)
        return actions

    def initial(self, forest: Forest) -> Belief:
        """The belief on `forest` before a trial's first readings: p(s) = Πₙ Dₙ(sₙ)."""
        circuit, ring, joints = self._circuit, self._ring, []
        for cluster in forest.clusters:
            joint = Tensor.of(circuit, circuit.rows(ring.one), ())
            for name in reversed(cluster):
                prior = Tensor.of(
                    circuit, self._model.priors[name].leaves.read(self._numbers)[0], [name]
                )
                joint = contract(joint, prior.within(ring), cluster, ring)
            joints.append(joint)
        return Belief(forest, joints)

    def prediction(self, belief: Belief, actions: Actions) -> Prediction:
        """`belief` a tick later, over any factors. A control not in `actions` stays an axis."""
        return Prediction(belief, self._numbers, actions, self._ring)

    def predicted(self, belief: Belief, actions: Actions) -> Belief:
        """`belief` a tick later, after `actions`, over its own clusters."""
        over = self.prediction(belief, actions).over
        return Belief(belief.forest, [over(cluster) for cluster in belief.forest.clusters])

    def likelihoods(self, readings: Mapping[str, Reading], actions: Actions) -> Likelihoods:
        """Tables over factors that give the likelihood of the modalities' `readings`.

        `actions` are those that led to them. A missing reading has the likelihood 1.
        """
        ring, pieces, scales = self._ring, [], []
        graded: dict[Hashable, list[Table]] = {}
        for table in map(self._model.tables.__getitem__, readings):
            if table.is_graded(readings[table.name]):
                graded.setdefault(table.tree.key, []).append(table)
            else:
                pieces += table.likelihoods(readings[table.name], self._numbers, ring)
        # The likeliest leaf gets 1, so neither a sharp sensor nor an outlier leaves the floats.
        for tables in graded.values():
            columns = (t.column(readings[t.name], self._numbers, Ring.LOG_PLUS) for t in tables)
            logs = functools.reduce(operator.add, columns)
            if all(table.variable.is_number for table in tables):  # no density is 0
                scales.append(logs.max())
                plain = (logs - scales[-1]).exp().maximum(TINY)
            else:
                scales.append(logs.max().maximum(-1e300))
                plain = _positive_exp(logs - scales[-1])
            pieces += tables[0].spread(logs - scales[-1] if ring.on_logs else plain, ring)
        for index, piece in enumerate(pieces):
            for control in [dim for dim in piece.dims if dim in actions]:
                piece = contract(piece, actions[str(control)], set(piece.dims) - {control}, ring)
            pieces[index] = piece
        return Likelihoods(pieces, self._circuit.join(scales).sum() if scales else None)

    def conditioned(self, prior: Belief, likelihoods: Sequence[Tensor]) -> tuple[Belief, Rows]:
        """Bayes' rule on `prior` and `likelihoods`: the posterior, and the log evidence ln Z.

        That is -inf for impossible readings. With linked clusters the beliefs are probabilities in
        any ring.
        """
        if self._ring != Ring.LOG_PLUS or not self._model.is_number.any():
            return self._conditioned(prior, likelihoods)
        # An outlier gives every possible state a huge log, beside which the rest would round away.
        pieces, tops = [], [piece.rows() for piece in likelihoods if not piece.dims]
        for piece in (piece for piece in likelihoods if piece.dims):
            logs, scope = piece.rows(), tuple(map(str, piece.dims))
            if prior.forest.is_projected:
                possible = prior.over(scope).rows(scope) > 0.0
            else:
                cells = Elimination(prior.covering(scope, self._ring), scope, self._ring).result
                possible = cells.rows(scope) > -math.inf
            tops.append(possible.choose(logs, -math.inf).reshape(-1).max().maximum(-1e300))
            pieces.append(Tensor.of(self._circuit, possible.choose(logs - tops[-1], 0.0), scope))
        posterior, log_evidence = self._conditioned(prior, pieces)
        return posterior, self._circuit.join([log_evidence, *tops]).sum()

    def _conditioned(self, prior: Belief, likelihoods: Sequence[Tensor]) -> tuple[Belief, Rows]:
        forest = prior.forest
        if forest.is_projected:
            return self._projected(prior, likelihoods)
        ring, posteriors = self._ring, []
        pieces = [prior.settled(piece, ring) for piece in likelihoods]
        # What reads only certain factors weighs every state alike.
        alike = [piece.rows() for piece in pieces if forest.groups and not piece.dims]
        evidence = [each if ring.on_logs else each.log() for each in alike]
        for cluster, joint in zip(forest.clusters, prior.joints, strict=True):
            own = [p for p in pieces if not forest.groups or (p.dims and p.dims[0] in cluster)]
            # Nothing is rescaled on the way: `underflow.py` tells where digits were lost.
            tensors = [attrs.evolve(each, shrinkage=0.0) for each in (*own, joint)]
            posterior, log_total = Elimination(tensors, cluster, ring).result.normalised(
                ring, cluster
            )
            posteriors.append(posterior)
            evidence.append(log_total)
        return Belief(forest, posteriors), self._circuit.join(evidence).sum()

    def _projected(self, belief: Belief, pieces: Sequence[Tensor]) -> tuple[Belief, Rows]:
        """Conditions several clusters, in rounds if many likelihoods span them."""
        inside: list[list[Tensor]] = [[] for _ in belief.joints]
        across: list[Tensor] = []
        for piece in pieces:
            holder = belief.forest.holder(piece.dims)
            (across if holder is None else inside[holder]).append(piece)
        groups = self._grouped(belief.forest, across)
        belief, log_evidence = _absorbed(belief, inside, groups[0], self._ring)
        for group in groups[1:]:
            belief, more = _absorbed(belief, [[] for _ in inside], group, self._ring)
            log_evidence = log_evidence + more
        return belief, log_evidence

    def _grouped(self, forest: Forest, pieces: list[Tensor]) -> list[list[Tensor]]:
        if len(pieces) > 1:
            sizes: dict[Dim, int] = {factor.name: factor.size for factor in self._model.factors}
            scopes = [*forest.clusters, *(piece.dims for piece in pieces)]
            if find_order(scopes, sizes, rule=1).cost > _ABSORBED_CELLS:
                half = len(pieces) // 2
                return self._grouped(forest, pieces[:half]) + self._grouped(forest, pieces[half:])
        return [pieces]


def _absorbed(
    belief: Belief, inside: list[list[Tensor]], across: list[Tensor], ring: Ring
) -> tuple[Belief, Rows]:
    """The belief times the likelihoods, projected onto the clusters; and ln Z."""
    forest, potentials, scales = belief.forest, [], list[Rows]()
    for index, (cluster, pieces) in enumerate(zip(forest.clusters, inside, strict=True)):
        potential = belief.conditional(index)
        potential = potential.within(ring) if ring.on_logs else potential
        extreme = [piece for piece in pieces if piece.shrinkage < _EXTREME and not ring.on_logs]
        for piece in extreme:
            # Magnified, and straight onto the belief, it stays clear of the smallest floats.
            magnified = Tensor.of(piece.circuit, piece.rows() * math.exp(-2 * _EXTREME), piece.dims)
            potential, scale = contract(potential, magnified, cluster, ring).normalised(ring)
            scales.append(scale + 2 * _EXTREME)
        usual = [piece for piece in pieces if piece not in extreme]
        product = Elimination([*usual, potential], cluster, ring)
        potentials.append(product.result)
        scales.append(product.log_scale)
    whole = Elimination([*potentials, *across], (), ring)
    joints = [
        whole.posterior(potential, cluster).normalised(ring, cluster)[0]
        for potential, cluster in zip(potentials, forest.clusters, strict=True)
    ]
    if not ring.on_logs:
        total = whole.result.rows().log()
        return Belief(forest, joints), total.circuit.join([total, whole.log_scale, *scales]).sum()
    joints = [Tensor.of(joint.circuit, _positive_exp(joint.rows()), joint.dims) for joint in joints]
    return Belief(forest, joints), whole.result.rows()
