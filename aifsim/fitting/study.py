"""One spec's fit to a recording, as jobs for threads or a cluster."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording
from aifsim.errors import DataError
from aifsim.fitting.estimation import Posterior, SubjectFit, choices_made, posteriors, subject_fits
from aifsim.fitting.group.chains import Chains
from aifsim.fitting.group.evidence import Integral, group_evidence, integrals
from aifsim.fitting.group.model import GroupModel, Term
from aifsim.fitting.group.posterior import Group, figure_names
from aifsim.fitting.group.sampling import Sample, sample
from aifsim.fitting.holding_out import first_trials
from aifsim.fitting.likelihood import Effort, Likelihood
from aifsim.fitting.parameters import Free
from aifsim.fitting.together import one_blas_thread
from aifsim.parallel.jobs import run_jobs
from aifsim.parallel.portable import PortableSpec
from aifsim.parallel.threads import thread_count
from aifsim.roles.interfaces import Progress
from aifsim.spec.loading import Spec

_FEWEST_SUBJECTS, _MOST_SUBJECTS, _CLUSTER_SUBJECTS = 8, 64, 16  # fitted together


@attrs.frozen(eq=False)
class _Part:
    """Some subjects, with all that a job needs but the spec."""

    scenario: str | None
    whole: Recording
    shown: Recording  # without what is held out
    free: list[Free]
    subjects: list[str]
    effort: Effort = attrs.Factory(Effort)  # of all the parts that run in one process


class _Job:
    """A part, where it runs."""

    def __init__(self, spec: Spec, part: _Part, jobs: int | None) -> None:
        self._scenario, self._part, self._jobs = spec.scenario(part.scenario), part, jobs
        self._seed = self._scenario.settings.seed
        self._likelihood = self._likelihood_of(part.shown)

    def _likelihood_of(self, recording: Recording) -> Likelihood:
        part = self._part
        return Likelihood(
            self._scenario, recording, part.free, self._jobs, part.subjects, part.effort
        )

    def fit(self, starts: int | None) -> dict[str, SubjectFit]:
        return self.score(posteriors(self._likelihood, starts, self._seed))

    def score(self, found: Sequence[Posterior]) -> dict[str, SubjectFit]:
        whole, shown = self._part.whole, self._part.shown
        likelihood = self._likelihood if shown is whole else self._likelihood_of(whole)
        return subject_fits(likelihood, found, shown)

    def check(self) -> dict[str, SubjectFit]:
        """Scores the middle of the ranges, which refuses a choice that is impossible."""
        middle = Posterior(np.full(len(self._part.free), 0.5))
        return self.score([middle] * len(self._part.subjects))

    def sample(self, model: GroupModel, ess: int, progress: Progress | None) -> Sample:
        self.check()
        chains, names = (
            Chains(model, self._likelihood, self._seed),
            figure_names(model, self._part.free),
        )
        return sample(chains, names, ess, progress or (lambda task, share: None))

    def integrate(self, own: Sequence[Integral], *given: Any) -> dict[str, Array]:
        def log_likelihood(subject: int, shares: Array) -> Array:
            return self._likelihood(np.full(len(shares), subject), shares)

        return {
            name: integral.logs(functools.partial(log_likelihood, k), *given)
            for k, (name, integral) in enumerate(zip(self._part.subjects, own, strict=True))
        }


def _run(load: Callable[[], Spec], method: str, part: _Part, given: Any, jobs: int | None) -> Any:
    with one_blas_thread():
        return getattr(_Job(load(), part, jobs), method)(*given)


class Study:
    """The choices in `recording`, under the `free` parameters of a scenario of `spec`.

    No result depends on `jobs` or on `cluster`.
    """

    def __init__(
        self,
        spec: Spec,
        scenario: str | None,
        recording: Recording,
        free: list[Free],
        jobs: int | None,
        cluster: str | None,
        progress: Progress,
        hold_out: float | None = None,
    ) -> None:
        made = choices_made(recording)
        for name in recording.subjects:
            if not made[span := recording.span(name)].any():
                raise DataError(
                    f"{recording.place(span.start)}: {name or 'the data'} has no choices to fit. "
                    "Remove those rows."
                )
        self._scenario, self._portable = spec.scenario(scenario), PortableSpec.of(spec)
        self._jobs, self._cluster, self._progress = jobs, cluster, progress
        bare = attrs.evolve(recording, sheet=recording.sheet and recording.sheet.without_cells())
        self._all = _Part(scenario, bare, first_trials(bare, hold_out), free, [*bare.subjects])

    def individually(self, starts: int | None) -> dict[str, SubjectFit]:
        """Each subject's fit, by name, as if there were no others."""
        if starts is not None and not 1 <= starts <= limits.STARTS:
            raise DataError(f"starts must be from 1 to {limits.STARTS:,}, not {starts}.")
        return self._by_subject("fit", lambda subjects: (starts,), "fitting")

    def check(self) -> None:
        """Raises now what a fit would raise at its start, such as that a choice is impossible."""
        self._by_subject("check", lambda some: (), "checking")

    def as_group(self, terms: tuple[Term, ...], ess: int) -> tuple[dict[str, SubjectFit], Group]:
        """Each subject's fit within the group, and the group's posterior."""
        names, free = self._all.subjects, self._all.free
        model = GroupModel(len(free), len(names), terms, self._scenario.fit.group)
        # The chains need every subject at every step, so they are one job.
        progress = None if self._cluster else self._progress
        self._progress("sampling", 0.0)
        (drawn,) = self._results("sample", [(self._all, (model, ess, progress))])
        self._progress("sampling", 1.0)
        seed = self._scenario.settings.seed
        own = dict(zip(names, integrals(model, drawn, seed), strict=True))

        def estimate(*given: Any) -> Array:
            found = self._by_subject(
                "integrate", lambda some: ([own[k] for k in some], *given), "evidence"
            )
            return np.array([*found.values()])

        with one_blas_thread():
            group = Group(model, free, drawn, group_evidence(model, drawn, estimate, seed))
        found = dict(zip(names, group.subject_posteriors(), strict=True))
        return self._by_subject("score", lambda some: ([found[k] for k in some],), "fitting"), group

    def _results(self, method: str, parts: Sequence[tuple[_Part, Any]]) -> Iterator[Any]:
        work = {k: (_run, self._portable, method, *part) for k, part in enumerate(parts)}
        with one_blas_thread(), run_jobs(work, self._jobs, self._cluster) as arriving:
            yield from (result for _, result in arriving)

    def _by_subject(
        self, method: str, given: Callable[[list[str]], Any], task: str
    ) -> dict[str, Any]:
        """Calls a job's `method` on each part of the subjects, with what is `given` for those."""
        names, found = self._all.subjects, dict[str, Any]()
        # With a part for each core, one's optimisers work while another's kernel does.
        even = max(-(-len(names) // thread_count(self._jobs)), _FEWEST_SUBJECTS)
        size = _CLUSTER_SUBJECTS if self._cluster else min(even, _MOST_SUBJECTS)
        # Subjects of like length go together, since a batch is as slow as its longest.
        groups = self._all.whole.by_length()
        parts = [group[k : k + size] for group in groups for k in range(0, len(group), size)]
        self._progress(task, 0.0)
        work = [(attrs.evolve(self._all, subjects=some), given(some)) for some in parts]
        for part in self._results(method, work):
            found |= part
            self._progress(task, len(found) / len(names))
        return {name or "all": found[name] for name in names}
