"""A paragraph of methods, made from the settings of some fits."""

from collections.abc import Iterable, Iterator, Mapping

import xarray

import aifsim
from aifsim.fitting.fits import Fit
from aifsim.fitting.group.chains import CHAINS
from aifsim.fitting.group.posterior import Group
from aifsim.fitting.group.tables import priors_in_words
from aifsim.fitting.tables import prior_of, short_names, size_of_data


def _group(group: Group, says_priors: bool) -> Iterator[str]:
    effects = [
        f"{term.name} on {group.free[term.parameter].name} "
        + (f"(standardised; SD {term.sd:.3g})" if term.sd else f"(against {term.baseline})")
        for term in group.model.terms
    ]
    if effects:
        yield f"It had these effects: {'; '.join(effects)}."
    if says_priors:
        yield f"Its priors were: {priors_in_words(group)}."
    if (truth := group.truth) is not None:
        size = group.model.size
        planted = f", and effects of {truth[size]:g} in half of the subjects" * bool(effects)
        yield (
            "Its subjects were simulated from a group with the spec's own values as means, "
            f"spreads of {truth[-1]:g}{planted}, on the logit scale."
        )


def _span(counts: Iterable[int]) -> str:
    ranked = sorted(counts)
    return " to ".join(f"{count:,}" for count in sorted({ranked[0], ranked[-1]}))


def _sampling(groups: list[Group], priors: str | None, seed: int) -> Iterator[str]:
    summaries = [summary for group in groups for summary in group.summaries]
    yield (
        "The subjects were fitted together by hierarchical Bayes. On the logit scale of its range, "
        "each parameter was normally distributed over subjects, with a spread of its own, about a "
        "mean plus any effects."
    )
    if priors:
        yield f"The priors on that scale were: {priors}."
    yield (
        f"The posterior was sampled by adaptive Metropolis within Gibbs with {CHAINS} chains (seed "
        f"{seed}), alternating centred and partly non-centred updates. Each chain had "
        f"{_span(group.sample.warm_up for group in groups)} sweeps of warm-up, and then "
        f"{_span(group.sample.sweeps for group in groups)} without adaptation."
    )
    if any(group.sample.surrogates for group in groups):
        yield "Moves were proposed on polynomial surrogates, and accepted by the exact likelihood."
    yield (
        "For the means, effects and spreads, the rank-normalised split R-hat was at most "
        f"{max(s.r_hat for s in summaries):.4f} and the bulk effective sample size at least "
        f"{int(min(s.ess for s in summaries)):,}, as computed by ArviZ. Estimates are posterior "
        "means, with central 95% intervals. A group's log evidence was estimated by importance "
        "sampling at both levels, over the group's figures and over each subject's parameters."
    )


def _models(fits: Mapping[str, Fit], says_priors: bool) -> Iterator[str]:
    for name, fit in zip(short_names(fits).values(), fits.values(), strict=True):
        if fit.settings.scenario:
            name += f" (scenario {fit.settings.scenario})"
        free = "; ".join(f"{p.name} ({prior_of(p, fit)})" for p in fit.free)
        given = "ranges" if fit.group else "ranges and priors"
        yield (
            f"The free parameters of {name}, with their {given}, were: {free}."
            if free
            else f"{name} had no free parameters."
        )
        if fit.group:
            yield from _group(fit.group, says_priors)


def _estimation(fits: Mapping[str, Fit], priors: str | None) -> Iterator[str]:
    fit, groups = next(iter(fits.values())), [f.group for f in fits.values() if f.group]
    yield (
        "The likelihood was the probability of each choice, given the subject's earlier choices "
        "and what they had observed. Missed responses were not scored."
    )
    if groups:
        yield from _sampling(groups, priors, fit.scenario.settings.seed)
    if apart := [short_names(fits)[k] for k, f in fits.items() if f.free and not f.group]:
        whose = f"For {', '.join(apart)} alone, each" if groups else "Each"
        yield (
            f"{whose} subject's estimates are the mode of their own posterior, with priors cut to "
            "the ranges. The log evidence and the 95% posterior intervals come from adaptive "
            "importance sampling."
        )
    if share := fit.settings.hold_out:
        yield (
            f"The last {100 * share:g}% of each subject's trials were held out of the fit, and "
            "scored at the estimates."
        )


def methods(
    fits: Mapping[str, Fit], checks: Mapping[str, xarray.Dataset], recovers_models: bool
) -> str:
    first = next(iter(fits.values()))
    seed = first.scenario.settings.seed
    data = f"{size_of_data(first)}" + " from the first model" * recovers_models
    sentences = [f"Choices were fitted with aifsim {aifsim.__version__} ({data})."]
    groups = [fit.group for fit in fits.values() if fit.group]
    # If the groups share their priors, those are said once.
    shared = len({group.model.priors for group in groups}) == 1
    priors = max(map(priors_in_words, groups), key=len) if shared else None
    sentences += _models(fits, not shared)
    if first.truth is not None and not groups:
        sentences.append(
            f"Subjects were simulated with parameters drawn from the priors (seed {seed})."
        )
    sentences += _estimation(fits, priors)
    sentences.append(
        "A model was taken to beat chance if its Bayes factor against choosing at random among the "
        "possible actions was above 3."
    )
    if recovers_models:
        sentences.append(
            "Every model simulated as many subjects, and was fitted to those of all. Each subject "
            "was given to the model with the highest evidence."
        )
    elif len(fits) > 1:
        whole = "for all subjects" if groups else "summed over subjects"
        sentences.append(
            f"Models were compared by their log evidence {whole}, and by variational "
            "random-effects selection with a flat Dirichlet prior (Stephan and others, 2009), with "
            "protected exceedance probabilities (Rigoux and others, 2014)."
        )
    if groups and len(fits) > 1:
        sentences.append(
            "In a group, a subject's evidence was the probability of their choices given those of "
            "all the other subjects."
        )
    if counts := sorted({check.sizes["simulation"] for check in checks.values()}):
        drawn = any(fits[name].group for name in checks)
        values = "parameters, drawn anew from the posterior each time," if drawn else "estimates"
        sentences.append(
            f"For the predictive check, an agent with each subject's {values} played the task "
            f"{' or '.join(f'{count:,}' for count in counts)} times (seed {seed}). The band holds "
            "95% of the simulated groups' curves."
        )
    return " ".join(sentences)
