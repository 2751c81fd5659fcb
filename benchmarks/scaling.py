"""Each inference plugin's accuracy, and its cost against rooms in docs/images/scaling.png."""

import time
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

import aifsim
import models
import peer
from timing import ROOT, SPECS, Row, best_of

ROOMS = {
    "mean-field": (3, 5, 7, 10, 14, 20, 30, 50),
    "mean-field-parallel": (3, 5, 7, 10, 14, 20, 30, 50),
    "clustered": (3, 5, 7, 10, 14, 20, 30),
    "particles": (3, 5, 7, 10, 14, 20, 30),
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
        ticks = [min(each, 300) for each in ticks] if name == "particles" else ticks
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


def _particles(count: int) -> dict[str, Any]:
    return {"use": "particles", "count": count}


def _named(inference: Any) -> str:
    return f"`{inference}`" if isinstance(inference, str) else f"{inference['count']:,} particles"


def _under_stress() -> Iterator[Row]:
    stress = {"parameters.misread": 0.4, "reference.inference": "exact", "run.runs": 40}
    for inference in ("mean-field", "clustered", *map(_particles, (250, 1000, 4000, 16_000))):
        spec = aifsim.load(SPECS / "roomba.toml", stress | {"agent.inference": inference})
        metrics = aifsim.run(spec, "main")["main/metrics"].to_dataset().mean()
        distance = sum(float(metrics[key]) for key in metrics if str(key).startswith("distance."))
        note = f"summed distance {distance:.4f}, agreement {float(metrics['agreement']):.1%}"
        work = f"Roomba under stress, 40 runs, {_named(inference)}: a tick"
        yield Row(work, float(metrics["runtime"]), note=note)


def _past_exact() -> Iterator[Row]:
    """Each method filters the same readings and actions, in a model that `exact` cannot hold."""
    spec = models.apartment(30)
    lived = aifsim.to_frame(aifsim.run(spec, runs=4, ticks=200))
    data = lived[["run", "destination", "texture", "motion", "pickup"]]

    def filtered(inference: Any, seed: int) -> tuple[aifsim.Inferred, float]:
        seeded, start = spec.with_overrides({"run.seed": seed}), time.perf_counter()
        found = aifsim.infer(seeded, data, inference=inference, by="run", order="observe-act")
        return found, (time.perf_counter() - start) / len(data)

    reference, _ = filtered(_particles(100_000), 1)
    for inference in (*map(_particles, (100_000, 1000)), "clustered", "mean-field"):
        found, seconds = filtered(inference, 2)
        gaps = sum(abs(found[name] - reference[name]).sum() for name in reference)
        note = f"summed distance {float(gaps) / 2 / len(data):.4f}"
        yield Row(f"30 rooms, filtering, {_named(inference)}: a tick", seconds, note=note)


def rows() -> Iterator[Row]:
    yield Row("100 rooms: loading", best_of(lambda: models.apartment(100, 2)))
    yield Row(
        "100 rooms, horizon 2: a tick", models.seconds_a_tick(models.apartment(100, 2), 1, 600)
    )
    yield Row(
        "100 rooms, horizon 1, `clustered`: a tick",
        models.seconds_a_tick(models.apartment(100, 1, agent_inference="clustered"), 1, 300),
    )
    yield from _under_stress()
    yield from _past_exact()
    _draw()
