"""Cost against rooms for each inference plugin and pymdp, drawn to docs/images/scaling.png."""

from collections.abc import Iterator

from matplotlib.figure import Figure

import aifsim
import models
import peer
from timing import ROOT, SPECS, Row, best_of

ROOMS = {
    "mean-field": (3, 5, 7, 10, 14, 20, 30, 50),
    "mean-field-parallel": (3, 5, 7, 10, 14, 20, 30, 50),
    "clustered": (3, 5, 7, 10, 14, 20, 30),
    "exact": (3, 5, 7, 10, 12, 14),
}


def _draw() -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    sizes = (3, 5, 7, 10, 12)
    seconds = [
        peer.seconds_a_tick(models.apartment(n), 3, 1, max(4, 30_000 // 2 ** (n + 2)))
        for n in sizes
    ]
    axes.loglog(sizes, seconds, "s--", color="black", label="pymdp (mean-field)")
    for name, sizes in ROOMS.items():
        ticks = [max(20, 500_000 // (2**n * n if name == "exact" else n**3)) for n in sizes]
        seconds = [
            models.seconds_a_tick(models.apartment(n, agent_inference=name), 1, t)
            for n, t in zip(sizes, ticks, strict=True)
        ]
        axes.loglog(sizes, seconds, "o-", label=name)
    axes.set(xlabel="rooms", ylabel="seconds a tick, horizon 3")
    axes.set_xticks(ROOMS["mean-field"], map(str, ROOMS["mean-field"]))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs/images/scaling.png", dpi=130)


def rows() -> Iterator[Row]:
    yield Row("100 rooms: loading", best_of(lambda: models.apartment(100, 2)))
    yield Row(
        "100 rooms, horizon 2: a tick", models.seconds_a_tick(models.apartment(100, 2), 1, 600)
    )
    yield Row(
        "100 rooms, horizon 1, `clustered`: a tick",
        models.seconds_a_tick(models.apartment(100, 1, agent_inference="clustered"), 1, 300),
    )
    stress = {"parameters.misread": 0.4, "reference.inference": "exact", "run.runs": 40}
    for name in ("mean-field", "clustered"):
        spec = aifsim.load(SPECS / "roomba.toml", stress | {"agent.inference": name})
        metrics = aifsim.run(spec, "main")["main/metrics"].to_dataset().mean()
        distance = sum(float(metrics[key]) for key in metrics if str(key).startswith("distance."))
        note = f"summed distance {distance:.4f}, agreement {float(metrics['agreement']):.1%}"
        yield Row(
            f"Roomba under stress, 40 runs, `{name}`: a tick", float(metrics["runtime"]), note=note
        )
    _draw()
