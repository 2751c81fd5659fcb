"""A Gymnasium environment as the world."""

import functools
import operator
import weakref
from typing import Any

import attrs
import numpy as np

import aifsim
from aifsim import Outcome, toolkit
from aifsim.toolkit import Array, Batch, Model
from aifsim_plugins.environments.matching import Place, matched


class GymnasiumWorld(aifsim.Environment):
    """A Gymnasium environment with discrete actions. An episode is a trial.

    The parts of its observation are the modalities, and those of its action the controls. Each cell
    of a Box is a number modality. A Dict's parts are matched by name, and others in order. An
    "action_mask" in its `info` narrows the agent's actions, unless that option is false.
    """

    can_end = True
    footprint = 2**19
    noted_rows = 1
    model: Model

    @attrs.frozen
    class Options:
        id: str
        arguments: dict[str, Any] = attrs.Factory(dict)
        action_mask: bool = True

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        try:
            import gymnasium
        except ImportError as error:
            raise toolkit.needs_extra("gymnasium", "this environment", error) from None
        self._gymnasium: Any = gymnasium
        if ":" in options.id:  # Gymnasium would import that module, and a spec never runs code
            raise aifsim.SpecError(
                "environment.id cannot name a module. Register it from a --plugin file."
            )
        with self._make() as world:
            self._spaces = world.observation_space, world.action_space
        # Each part's position among the modalities, and among the controls.
        owner, (seen, done) = f"environment: {options.id}", map(self._parts, self._spaces)
        if not all(size for _, size in done):
            raise aifsim.SpecError(
                f"{owner} has the actions {self._spaces[1]}, which are not discrete."
            )
        self._modalities = matched(seen, model.modalities, owner, "modalities")
        self._controls = matched(done, model.controls, owner, "controls")

    def _make(self) -> Any:
        try:
            return self._gymnasium.make(self.options.id, **self.options.arguments)
        except (self._gymnasium.error.Error, TypeError, KeyError) as error:
            raise aifsim.SpecError(
                f"environment: Gymnasium cannot make {self.options.id!r}: {error}"
            ) from None

    def _parts(self, space: Any, place: Place = ()) -> list[tuple[Place, int]]:
        """Where each part is, and its size or else 0, in the order of `_indices` and `_value`."""
        spaces = self._gymnasium.spaces
        if isinstance(space, spaces.Discrete):
            return [(place, int(space.n))]
        if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape)
            return [((*place, *index), int(size)) for index, size in np.ndenumerate(sizes)]
        if isinstance(space, spaces.Box) and np.prod(space.shape) <= aifsim.limits.VARIABLES:
            return [((*place, *index), 0) for index in np.ndindex(space.shape)]
        if isinstance(space, spaces.Dict):
            return [p for key in space for p in self._parts(space[key], (*place, str(key)))]
        if isinstance(space, spaces.Tuple):
            return [p for k, inner in enumerate(space) for p in self._parts(inner, (*place, k))]
        raise aifsim.SpecError(
            f"environment: {self.options.id} has the space {space}, which is neither discrete nor "
            "a small Box."
        )

    def _indices(self, space: Any, value: Any) -> list[float]:
        spaces = self._gymnasium.spaces
        if isinstance(space, spaces.Tuple | spaces.Dict):
            keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
            return [index for key in keys for index in self._indices(space[key], value[key])]
        return list(np.ravel(np.asarray(value) - getattr(space, "start", 0)))

    def _value(self, space: Any, indices: list[int]) -> Any:
        """Takes what it needs from the front of `indices`."""
        spaces = self._gymnasium.spaces
        if isinstance(space, spaces.Dict):
            return {key: self._value(inner, indices) for key, inner in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._value(inner, indices) for inner in space)
        if isinstance(space, spaces.Discrete):
            return indices.pop(0) + int(space.start)
        taken = [indices.pop(0) for _ in range(int(np.prod(space.shape)))]
        return np.array(taken, space.dtype).reshape(space.shape) + getattr(space, "start", 0)

    def start(self, batch: Batch) -> None:
        seeds = (batch.stream.uniform(1)[0] * 2**31).astype(int).tolist()
        batch.memory["worlds"] = worlds = [self._make() for _ in seeds]
        for world in worlds:
            weakref.finalize(batch, world.close)
        firsts = (world.reset(seed=seed) for world, seed in zip(worlds, seeds, strict=True))
        batch.memory["seen"] = [(value, False, info) for value, info in firsts]

    def _allowed(self, mask: Any) -> Array:
        """A flag for each joint action, from a mask of them all or from one for each part."""
        actions, space = self.model.actions[self._controls], self._spaces[1]
        places, sizes = zip(*self._parts(space), strict=True)
        try:
            if isinstance(mask, dict | tuple) and len(places) > 1:
                parts: Any = (functools.reduce(operator.getitem, place, mask) for place in places)
                chosen = zip(parts, sizes, actions, strict=True)
                flags = [np.reshape(part, size)[row] for part, size, row in chosen]
                return np.asarray(np.all(flags, axis=0))
            return np.asarray(np.reshape(mask, sizes)[tuple(actions)] != 0)
        except (ValueError, LookupError, TypeError):
            raise aifsim.DataError(
                f"environment: the action_mask of {self.options.id} does not fit {space}. Set "
                "environment.action_mask = false."
            ) from None

    def observe(self, batch: Batch) -> Outcome:
        seen = batch.memory["seen"]
        none = self.model.no_readings
        readings = np.empty((len(none), len(seen)), none.dtype)
        readings[self._modalities] = np.transpose(
            [self._indices(self._spaces[0], value) for value, _, _ in seen]
        )
        for row, lane in np.argwhere(~(np.abs(readings) <= 1e100))[:1]:
            raise aifsim.DataError(
                f"environment: at tick {batch.place(lane)[1]}, {self.options.id} gives "
                f"{self.model.modalities[row].name} = {readings[row, lane]}, not a finite number."
            )
        readings = np.where(self.model.needs_action[:, None] & (batch.clock == 0), none, readings)
        masks = {lane: info.get("action_mask") for lane, (_, _, info) in enumerate(seen)}
        masks = {lane: mask for lane, mask in masks.items() if mask is not None}
        batch.allowed = None
        if masks and self.options.action_mask:
            batch.allowed = np.ones((self.model.actions.shape[1], len(seen)))
            for lane, mask in masks.items():
                batch.allowed[:, lane] = self._allowed(mask)
        return Outcome(readings, None, np.array([[ended for _, ended, _ in seen]]))

    def step(self, actions: Array, batch: Batch) -> None:
        batch.notes["reward"] = rewards = np.zeros((1, batch.lanes))
        for lane, (world, indices) in enumerate(
            zip(batch.memory["worlds"], actions[self._controls].T.tolist(), strict=True)
        ):
            if batch.last[0, lane]:
                value, info = world.reset()
                batch.memory["seen"][lane] = value, False, info
            else:
                value, rewards[0, lane], terminated, truncated, info = world.step(
                    self._value(self._spaces[1], indices)
                )
                batch.memory["seen"][lane] = value, terminated or truncated, info
