"""Actions from a list or a CSV file."""

import attrs
import numpy as np

import aifsim
from aifsim import Circuit, Entry, toolkit
from aifsim.toolkit import Array, Batch, Model


class Scripted(aifsim.Planner):
    """Takes given actions. A script no longer than one trial starts again with each trial."""

    takes_any_reading = True
    replayable = trusted = True

    @attrs.frozen
    class Options:
        actions: Entry  # a CSV's path; or a list of labels, or of tables from control to label
        repeat: bool = False

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        entry, timing = options.actions, model.timing
        labels = self._from_file(entry) if isinstance(entry.value, str) else self._from_list(entry)
        by_trial = labels.shape[1] <= timing.ticks
        needed = (timing.ticks if by_trial else timing.ticks * timing.trials) - timing.episodic
        if labels.shape[1] < needed and not options.repeat:
            raise entry.error(
                f"{labels.shape[1]} actions cannot fill {needed} ticks. Add more, lower "
                "run.ticks, or set repeat = true."
            )
        script = np.ravel_multi_index(tuple(labels), [control.size for control in model.controls])
        circuit = Circuit()
        clock, tick = circuit.input(1)[0], circuit.input(1)[0]
        script = np.resize(script, max(needed, len(script))).astype(float)
        self._play = circuit.compile(
            circuit.lookup(script, clock if by_trial else tick).one_hot(model.actions.shape[1])
        )

    def _from_file(self, entry: Entry) -> Array:
        controls, timing = self.model.controls, self.model.timing
        sheet = toolkit.Sheet(entry.path(), [control.name for control in controls])
        labels = np.array([sheet.labels(control) for control in controls])
        for control, row in np.argwhere(labels < 0):
            if row + 1 < len(sheet) and (timing.trials == 1 or (row + 1) % timing.ticks):
                raise sheet.error(row, controls[control].name, "the action is missing. Fill it in.")
        return np.asarray(np.maximum(labels, 0))

    def _from_list(self, entry: Entry) -> Array:
        controls = self.model.controls
        names = [control.name for control in controls]
        if isinstance(entry.value, dict):
            entry.table(names)
            columns = [entry[name].items() for name in names]
        elif len(names) == 1 and not any(isinstance(item.value, dict) for item in entry.items()):
            columns = [entry.items()]
        else:
            rows = [item for item in entry.items() if item.table(names) is not None]
            columns = [[item[name] for item in rows] for name in names]
        if len({len(column) for column in columns}) > 1 or not columns[0]:
            raise entry.error("give each control the same number of actions, one or more.")
        labels = np.zeros((len(controls), len(columns[0])), np.int64)
        for row, (control, column) in enumerate(zip(controls, columns, strict=True)):
            for tick, item in enumerate(column):
                if (index := control.find(item.value)) is None:
                    raise (
                        item.error(control.unknown(item.value))
                        if item
                        else item.mismatch("a label")
                    )
                labels[row, tick] = index
        return labels

    def plan(self, belief: Array, batch: Batch) -> Array:
        return self._play(batch.clock, batch.tick)[0]
