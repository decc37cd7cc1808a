"""The commands' options. One that is not given is None or empty, and left to the library."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

FIGURE_FORMATS = ("png", "pdf", "svg")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_COLUMN_OPTIONS = (
    "groupby",
    "hierarchy",
    "within",
    "covariates",
    "sample_key",
    "conserved_across",
    "majority_by",
)
type Decorator = Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of every command that reads data."""

    data: Path
    out: Path
    overwrite: bool
    csv_only: bool
    formats: tuple[str, ...]
    no_figures: bool
    labels: tuple[Path, ...]
    categorical: tuple[str, ...]
    numeric: tuple[str, ...]
    subset: tuple[tuple[str, str], ...]
    layer: str | None
    use_raw: bool | None
    normalize: bool | None
    gene_symbols: str | None
    from_disk: bool | None
    n_jobs: int | None

    def obs_columns(self) -> list[str]:
        """The columns that the command uses."""
        values = [vars(self).get(name) for name in _COLUMN_OPTIONS]
        names = [name for value in values if value for name in _several(value)]
        return [*names, *dict(self.subset)]

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these that the user gave, so that the library's defaults hold for the others."""
        return {name: vars(self)[name] for name in names if not _is_unset(vars(self)[name])}

    def refuse_idle(self, needs: Mapping[str, tuple[str, bool]]) -> None:
        """Refuse an option that would have no effect. Each has what it needs, and if that holds."""
        for name, (need, met) in needs.items():
            if self.given(name) and not met:
                raise click.UsageError(f"--{name.replace('_', '-')} needs {need}.")

    def inputs(self) -> list[Path]:
        """The files that the command reads."""
        values = [value for name, value in vars(self).items() if name != "out"]
        return [path for value in values for path in _several(value) if isinstance(path, Path)]


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


def _several(value: Any) -> tuple[Any, ...]:
    """The values of an option, whether or not it may be repeated."""
    return value if isinstance(value, tuple) else (value,)


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions(Options):
    model: Path
    majority_by: str | None
    gene_map: Path | None
    strictness: float | None
    adapt: bool


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    """Those of the commands that choose genes. Not each has all."""

    covariates: tuple[str, ...]
    exclude: Path | None
    candidates: Path | None
    skip_unknown_genes: bool
    mask_var: str | None
    include: Path | None = None
    groupby: str | None = None
    n_genes: int | None = None
    groups: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    sample_key: str | None = None
    known_markers: Path | None = None
    tissue: tuple[str, ...] = ()
    rng: int | None = None

    def __post_init__(self) -> None:
        self.refuse_idle({"tissue": ("--known-markers", self.known_markers is not None)})


@dataclass(frozen=True, kw_only=True)
class TreeOptions(FitOptions):
    hierarchy: tuple[str, ...]
    keep: str | None


@dataclass(frozen=True, kw_only=True)
class ResponseOptions(FitOptions):
    within: str
    min_fraction: float | None
    min_fold_change: float | None
    noise_level: float | None


@dataclass(frozen=True, kw_only=True)
class PanelOptions(FitOptions):
    prefer: Path | None
    max_share: float | None
    min_per_group: int | None
    min_fraction: float | None

    def __post_init__(self) -> None:
        if self.n_genes is None and self.include is None:
            raise click.UsageError("Give --n-genes, or a list to score with --include.")


@dataclass(frozen=True, kw_only=True)
class AutoencoderOptions(FitOptions):
    n_dims: int | None
    stepno: int | None
    stability: bool
    n_subsamples: int | None

    def __post_init__(self) -> None:
        self.refuse_idle(
            dict.fromkeys(["n_subsamples", "sample_key"], ("--stability", self.stability))
        )


@dataclass(frozen=True, kw_only=True)
class FindOptions(FitOptions):
    conserved_across: str | None
    explain: tuple[str, ...]
    method: Literal["allboost", "gblinear"]
    stepno: int | Literal["cv"] | None
    nu: float | None
    csf: float | None
    alpha: float | Literal["cv"] | None
    direction: str | None
    min_fraction: float | None
    min_fold_change: float | Literal["none"] | None
    noise_level: float | Literal["none"] | None
    stability: bool
    evaluate: bool
    tiebreakers: bool
    n_subsamples: int | None
    n_folds: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        boosting = self.method == "allboost"
        needs = {
            "stepno": ("--method allboost and no --n-genes", boosting and self.n_genes is None),
            "nu": ("--method allboost", boosting),
            "csf": ("--method allboost", boosting),
            "alpha": ("--method gblinear", not boosting),
            "n_subsamples": ("--stability", self.stability),
            "n_folds": ("--evaluate", self.evaluate),
        }
        self.refuse_idle(needs)


def number_or(kind: type, word: Literal["cv", "none"]) -> dict[str, Any]:
    """The settings of an option that takes a number or one word."""

    def convert(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        try:
            return text if text in (None, word) else kind(text)
        except ValueError:
            number = "a whole number" if kind is int else "a number"
            raise click.BadParameter(f"{text!r} is neither {number} nor {word!r}.") from None

    return {"callback": convert, "metavar": f"{'N' if kind is int else 'X'}|{word}"}


def _conditions(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Any:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not of the form COLUMN=VALUE.")
    return tuple(tuple(text.split("=", 1)) for text in texts)


def command_line() -> str:
    """The running command, as it could be typed again."""
    ctx = click.get_current_context()
    words = ["markerboost", str(ctx.info_name)]
    for param in sorted(ctx.command.params, key=lambda param: isinstance(param, click.Option)):
        if ctx.get_parameter_source(param.name) is not ParameterSource.COMMANDLINE:
            continue
        value = ctx.params[param.name]
        if isinstance(value, bool):
            words.append((param.opts if value else param.secondary_opts)[0])
            continue
        flag = param.opts[:1] if isinstance(param, click.Option) else []
        for item in value if param.multiple else [value]:
            words += [*flag, "=".join(item) if isinstance(item, tuple) else str(item)]
    return shlex.join(words)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


files = _together(
    click.argument("data", type=click.Path(exists=True, path_type=Path)),
    click.option(
        "--out",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="The folder for the results; made if need be.",
    ),
    click.option(
        "--overwrite", is_flag=True, help="Replace this command's earlier results in that folder."
    ),
    click.option(
        "--csv-only", is_flag=True, help="Write the CSV files and nothing else, which is quickest."
    ),
    click.option(
        "--figure-format",
        "formats",
        type=click.Choice(FIGURE_FORMATS),
        multiple=True,
        default=["png"],
        help="png by default. May be repeated.",
    ),
    click.option("--no-figures", is_flag=True, help="Draw nothing, which saves most of the time."),
)

groupby = click.option(
    "--groupby", required=True, metavar="KEY", help="The column of obs with the labels."
)

matrix = _together(
    click.option(
        "--labels",
        type=FILE,
        multiple=True,
        help="A table of barcodes, whose other columns join obs. May be repeated.",
    ),
    click.option(
        "--categorical", multiple=True, metavar="KEY", help="A column whose numbers are codes."
    ),
    click.option(
        "--numeric", multiple=True, metavar="KEY", help="A covariate whose numbers are a quantity."
    ),
    click.option(
        "--subset",
        multiple=True,
        metavar="COLUMN=VALUE",
        callback=_conditions,
        help="Use only these cells. Repeat it to allow more values, or to restrict more columns.",
    ),
    click.option("--layer", metavar="NAME", help="Use this layer in place of X."),
    click.option(
        "--raw/--no-raw",
        "use_raw",
        default=None,
        help="Whether to use .raw in place of X. By default, if only X holds z-scores.",
    ),
    click.option(
        "--normalize/--no-normalize",
        default=None,
        help="Whether to log-normalise on the fly. By default, if the values are counts.",
    ),
    click.option(
        "--gene-symbols",
        metavar="COLUMN",
        help="The column of var with the names to use for genes. Beside IDs, it is found unasked.",
    ),
    click.option(
        "--from-disk/--in-memory",
        default=None,
        help="Whether to leave the matrix on disk. By default, if it is above 2 GiB.",
    ),
    click.option("--n-jobs", type=int, metavar="N", help="Threads; all usable cores by default."),
)

comparison = _together(
    click.option(
        "--group", "groups", multiple=True, metavar="NAME", help="Only this group. May be repeated."
    ),
    click.option(
        "--reference",
        multiple=True,
        metavar="NAME",
        help="Compare with this group, not with all the rest. May be repeated.",
    ),
)

include = click.option("--include", type=FILE, help="Genes that must be in the result, one a line.")

candidates = _together(
    click.option(
        "--covariate",
        "covariates",
        multiple=True,
        metavar="KEY",
        help="A column of obs to adjust for, such as a batch. May be repeated.",
    ),
    click.option("--exclude", type=FILE, help="Genes that may not be chosen, one a line."),
    click.option("--candidates", type=FILE, help="The only genes to choose from, one a line."),
    click.option(
        "--skip-unknown-genes",
        is_flag=True,
        help="Go on if these lists name genes that the data lack.",
    ),
    click.option(
        "--mask-var",
        metavar="COLUMN",
        help="A true/false column of var with the genes to choose from.",
    ),
)

naming = _together(
    click.option(
        "--known-markers",
        type=FILE,
        help="A table of cell types and their genes, to name the groups by.",
    ),
    click.option(
        "--tissue",
        multiple=True,
        metavar="NAME",
        help="Use only this tissue's rows of that table. May be repeated.",
    ),
)

seed = click.option(
    "--seed",
    "rng",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="For folds and half-samples; 0 by default.",
)
