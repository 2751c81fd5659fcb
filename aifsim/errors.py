"""Every error that aifsim raises on purpose."""


class Error(Exception):
    """Bad input. The message names the place, the cause and the mend."""


class SpecError(Error):
    """A spec, or a model file in another format, is wrong."""


class DataError(Error):
    """Recorded data, evidence or a call's arguments are wrong."""


class ImpossibleError(DataError):
    """The model gives the readings or the evidence no probability."""


class ZeroMassError(ImpossibleError):
    """A factor whose entries are all zero cannot be normalised."""


class ImpossibleReadingError(ImpossibleError):
    """The spec `source` rules out a reading at `tick` of `run`, for the reason `cause`.

    It keeps those parts, so that a caller with recorded data can name the row instead.
    """

    def __init__(self, source: str, run: int, tick: int, cause: str) -> None:
        super().__init__(source, run, tick, cause)
        self.source, self.run, self.tick, self.cause = source, run, tick, cause

    def __str__(self) -> str:
        return f"{self.source}: at tick {self.tick} of run {self.run}, {self.cause}"


class ImpossibleEndingError(ImpossibleReadingError):
    """What the model rules out is that the trial ends here, or that it goes on."""


class NoLegalActionError(ImpossibleReadingError):
    """The agent has to act, and no action is open to it."""


class BeliefFormError(DataError):
    """An inference plugin can take over this belief only if its model has `any_belief`."""


class ReadOnlyError(DataError, TypeError):
    """An edit to what only shows a model or an agent."""


class ConvergenceError(Error):
    """A sampler's chains did not come to agree, so there is no posterior to show."""


class LimitError(Error):
    """The job is past a stated limit of size."""


class PluginError(Error):
    """A plugin failed to load, raised, or broke its contract."""


class OutputError(Error):
    """A file cannot be written."""


class Notice(UserWarning):
    """The call went through, but the user should know something about it."""


def needs_extra(extra: str, purpose: str, error: ImportError) -> Error:
    """The error to raise when an import failed with `error`, for want of an optional package.

    It says that `purpose` needs the package, and to install aifsim with the named `extra`.
    """
    return DataError(
        f"{purpose} needs {error.name}, which is not installed. Install aifsim with its [{extra}] "
        "extra."
    )
