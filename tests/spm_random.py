"""Random models and trials, in the form of the reference cases."""

import numpy as np

VARIANTS = ("spm12", "spm2026", "tutorial2022", "tutorial")
DEFAULTS = {"alpha": 512, "beta": 1, "zeta": 3, "eta": 1, "tau": 4, "erp": 4, "chi": 1 / 64}
_TOPS = {"alpha": 16, "beta": 2, "zeta": 3, "eta": 1, "tau": 8, "erp": 4, "chi": 0.9}


def random_model(random, variant, levels):
    """Each feature is there or not at random. Axes of length 1 are common, since files lose them.

    Tables and counts have zeros, and whole columns of them. Some are of whole numbers.
    """

    def cells(*shape, zeros=0.2):
        table = random.gamma(1, 2, shape) + 0.1
        table = np.ceil(table) if random.random() < 0.3 else table
        return table * (random.random(shape) > zeros) * (random.random(shape[1:]) > 0.1)

    ticks, count = random.integers(1, 6 - levels), random.integers(1, 6)
    sizes = 1, 2, 2, 3, 3
    states, outcomes = (random.choice(sizes, random.integers(1, 5 - levels)) for _ in range(2))
    actions = random.integers(1, 4, len(states))
    settings = {
        key: DEFAULTS[key] if random.random() < 0.3 else top * random.uniform(0.3, 1)
        for key, top in _TOPS.items()
    }
    model = {
        "T": int(ticks),
        "settings": settings | ({"omega": random.random()} if "tutorial" in variant else {}),
        "A": [cells(size, *states) for size in outcomes],
        "B": [cells(size, size, n) for size, n in zip(states, actions, strict=True)],
        "C": [random.normal(size=(size, random.choice([1, ticks]))) for size in outcomes],
        "D": [cells(size) for size in states],
        "E": cells(count),
    }
    for letter, tables in (("C", map(np.zeros_like, model["C"])), ("D", map(np.ones, states))):
        model[letter] = [*tables] if random.random() < 0.2 else model[letter]
    if ticks > 1 and random.random() < 0.6:
        model["V"] = random.integers(actions, size=(ticks - 1, count, len(states)))
    else:
        model["U"] = random.integers(actions, size=(count, len(states)))
    for letter in "abd" + "c" * (variant != "spm12"):
        if random.random() < 0.5:  # a zero in d weighs so much that only rounding would be compared
            zeros = 0.2 * (letter != "d")
            model[letter] = [cells(*each.shape, zeros=zeros) for each in model[letter.upper()]]
    if random.random() < 0.5:
        model["e"] = cells(count)
    if levels > 1:
        model["lower"] = lower = random_model(random, variant, levels - 1)
        pairs = zip(*(random.permutation(len(k)).tolist() for k in (lower["B"], outcomes)))  # noqa: B905
        model["link"] = [
            {"factor": f, "modality": g, "matrix": matrix.tolist()}
            for f, g in [*pairs][: random.integers(1, 3)]
            for shape in [(len(lower["B"][f]), outcomes[g])]
            for matrix in [np.eye(*shape) if random.random() < 0.4 else random.random(shape)]
        ]
    return model


def random_trial(random, model):
    """Its outcomes and actions need not be possible."""
    ticks = model["T"]
    trial = {
        "o": random.integers([len(a) for a in model["A"]], size=(ticks, len(model["A"]))),
        "u": random.integers([b.shape[2] for b in model["B"]], size=(ticks - 1, len(model["B"]))),
    }
    if "lower" in model:
        trial["o"][:, [link["modality"] for link in model["link"]]] = -1
        trial["lower"] = [random_trial(random, model["lower"]) for _ in range(ticks)]
    return trial
