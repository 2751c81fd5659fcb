"""MDP structs for the tests, with indices from 1."""

import json

import numpy as np
import scipy.io
import scipy.sparse

from spm_random import DEFAULTS

_WORDS = "left arm", "no-go", "1st", "it's", 'a "b"', "été", "=x", "a, b", "a.b", "time"


def cell(*items, shape=(1, -1)):
    cells = np.empty(len(items), object)
    for k, item in enumerate(items):
        cells[k] = item
    return cells.reshape(shape)


def array(structs):
    """A row of structs. A field that one lacks is empty, as in MATLAB."""
    fields = list(dict.fromkeys(field for struct in structs for field in struct))
    row = np.empty((1, len(structs)), [(field, object) for field in fields])
    for k, struct in enumerate(structs):
        for field in fields:
            row[0, k][field] = struct.get(field, np.empty((0, 0)))
    return row


def save(path, structs, name="MDP", **options):
    scipy.io.savemat(
        path, {name: array(structs) if isinstance(structs, list) else structs}, **options
    )
    return path


def trimmed(numbers):
    """Without trailing axes of length 1, and with at least two."""
    numbers = np.array(numbers, float)
    while numbers.ndim > 2 and numbers.shape[-1] == 1:
        numbers = numbers[..., 0]
    return numbers[:, None] if numbers.ndim == 1 else numbers


def struct_of(model):
    """The model of a reference case."""
    struct = {"T": model["T"], **model["settings"]}
    struct |= {key: cell(*map(trimmed, model[key])) for key in "ABCDabcd" if key in model}
    struct |= {key: trimmed(model[key]) for key in "Ee" if key in model}
    struct |= {key: trimmed(model[key]) + 1 for key in "UV" if key in model}
    if "lower" in model:
        struct["MDP"] = struct_of(model["lower"])
        struct["link"] = np.empty((len(model["lower"]["B"]), len(model["A"])), object)
        struct["link"].fill(np.empty((0, 0)))
        for link in model["link"]:
            struct["link"][link["factor"], link["modality"]] = trimmed(link["matrix"])
    return struct


def recorded(trial, below="mdp", model={}):  # noqa: B006
    """The fields that hold a trial of a reference case. `model` is the lower struct."""
    fields = {key: np.array(trial[key], float).T + 1 for key in "ou" if np.size(trial[key])}
    if "lower" in trial:
        lower = [recorded(each, below, model.get("MDP", {})) for each in trial["lower"]]
        fields[below] = array([model | each for each in lower])
    return fields


def case(shared, name):
    return json.loads((shared / f"spm/{name}.json").read_text())


def trials_of(reference):
    struct = struct_of(reference["model"])
    return [struct | recorded(trial, "mdp", struct.get("MDP", {})) for trial in reference["trials"]]


def _stored(random, numbers):
    """In any of the types that hold these numbers exactly."""
    is_vector, numbers = np.ndim(numbers) == 1, trimmed(numbers)
    kinds = [k for k in (float, bool, np.uint8, np.int32, np.float32) if _holds(k, numbers)]
    numbers = numbers.astype(random.choice(kinds))
    if is_vector and random.random() < 0.3:
        return numbers.T
    sparse = numbers.ndim == 2 and numbers.dtype in (float, bool) and random.random() < 0.3
    return scipy.sparse.csc_array(numbers) if sparse else numbers


def _holds(kind, numbers):
    with np.errstate(invalid="ignore"):
        return np.array_equal(numbers.astype(kind), numbers)


def any_struct_of(random, model):
    """As `struct_of`, in one of the many ways to write it. What has a default may be left out."""

    def cells(items):
        return cell(*items, shape=(1, -1) if random.random() < 0.5 else (-1, 1))

    def words(count):
        return cells(f"{random.choice(_WORDS)} {k}" for k in range(count))

    struct = struct_of(model)
    for key in [*struct]:
        if key in (*"ABCDabcd",):
            struct[key] = cells(_stored(random, each) for each in model[key])
        elif key in (*"TEeU", *model["settings"]):
            struct[key] = _stored(random, np.ravel(struct[key]) if key != "U" else struct[key])
    if "U" in model and random.random() < 0.5:
        struct["U"] = trimmed(model["U"][None] + 1)
    spare = [key for key, value in model["settings"].items() if DEFAULTS.get(key) == value]
    spare += ["T"] * ("V" in model) + [key.upper() for key in "cde" if key in model]
    spare += ["C"] * (not any(map(np.any, model["C"])))
    spare += ["D"] * all((d == 1).all() for d in model["D"])
    struct = {k: v for k, v in struct.items() if k not in spare or random.random() < 0.3}
    if random.random() < 0.5:
        struct["label"] = {
            "factor": words(len(model["B"])),
            "name": cells(words(len(b)) for b in model["B"]),
            "action": cells(words(b.shape[2]) for b in model["B"]),
            "modality": words(len(model["A"])),
            "outcome": cells(words(len(a)) for a in model["A"]),
        }
    if "lower" in model:
        struct["MDP"] = any_struct_of(random, model["lower"])
        if all(np.array_equal(m := k["matrix"], np.eye(*np.shape(m))) for k in model["link"]):
            struct["link"] = scipy.sparse.csc_array(np.vectorize(np.size)(struct["link"]) > 0)
    return struct
