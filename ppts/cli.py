"""The ``ppts`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import gc
import itertools
import runpy
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import xarray as xr

    from ppts.live.commands import Trial

DEFAULTS = {"rounds": 1000, "runs": 20}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Thompson sampling with any PyMC model as the prior."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show warnings, bad input and unreachable files as messages, with no traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            yield
        except (ValueError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from error


@app.command()
def run(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A Python file that sets `agent`.")
    ],
    rounds: Annotated[
        int | None, typer.Option(min=1, help="Rounds in a run.", show_default="the file's, or 1000")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(min=1, help="Independent runs.", show_default="the file's, or 20")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the experiment.")] = 0,
    sampler: Annotated[
        str | None, typer.Option(help="Replace the agent's sampler, as with exact, mcmc or pymc.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Folder.", show_default="results/NAME")
    ] = None,
    jobs: Annotated[int | None, typer.Option(help="Worker processes; -1 is one a core.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    thin: Annotated[int, typer.Option(min=1, help="Record one round in this many.")] = 1,
) -> None:
    """Simulate the agent in FILE, print its regret and a verdict, and write a report.

    The file may also set environment, contexts, candidates, rounds and runs.
    Finished runs are kept, so the same command resumes after an interruption.
    """
    from concurrent.futures import BrokenExecutor

    with plain_errors(), ExitStack() as stack:
        if scheduler:
            stack.enter_context(_dask(scheduler))
        given = {"rounds": rounds, "runs": runs}
        options = DEFAULTS | _read(file, sampler) | {k: v for k, v in given.items() if v}
        options |= {"seed": seed, "jobs": jobs, "thin": thin}
        try:
            result, folder = _simulate(options, out, Path("results") / file.stem)
        except (KeyboardInterrupt, BrokenExecutor) as error:
            stopped = isinstance(error, KeyboardInterrupt)
            cause = "Stopped" if stopped else "A worker was lost"
            typer.echo(f"{cause}. Finished runs are kept: the same command resumes.", err=True)
            gc.freeze()  # Or the exit spends most of a second collecting PyMC's objects.
            raise typer.Exit(130 if stopped else 1) from error
        _print_summary(result)
        _write(result, folder)
        if (result["runs"]["error"] != "").any():
            raise typer.Exit(1)


@app.command()
def report(
    result: Annotated[
        Path, typer.Argument(exists=True, help="A result's netCDF file, or the folder of a run.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The page.", show_default="report.html beside RESULT"),
    ] = None,
) -> None:
    """Print the verdict on a saved result, and write its HTML report again."""
    import xarray as xr

    from ppts.plots import write_report

    with plain_errors():
        file = result / "result.nc" if result.is_dir() else result
        page = out or file.with_name("report.html")
        if page.resolve() == file.resolve():
            raise ValueError(f"--out {page} would overwrite the result. Name another file.")
        mend = f"{file} is not a result. Give the result.nc that ppts run wrote."
        try:
            tree = xr.load_datatree(file, engine="h5netcdf")
        except OSError as error:
            raise ValueError(f"{mend} Opening it failed: {error}") from error
        if "regret" not in tree.children:
            raise ValueError(mend)
        _print_summary(tree)
        write_report(tree, page, title=file.resolve().parent.name)
        typer.echo(f"Wrote {page}")


Model = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A Python file that sets `agent`.")
]
History = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="The log so far: CSV, TSV, Excel or Parquet."),
]
Contexts = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="A table with one context a row.")
]
Decimal = Annotated[
    str | None, typer.Option(help="The decimal mark, . or , where a table does not show it.")
]
Encoding = Annotated[
    str | None, typer.Option(help="Of a text table, if not UTF-8, UTF-16 or Windows-1252.")
]


@app.command()
def suggest(
    file: Model,
    history: History = None,
    count: Annotated[
        int | None, typer.Option("-n", min=1, help="Decisions to make.", show_default="1")
    ] = None,
    contexts: Contexts = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Replace the agent's seed.")] = None,
    append: Annotated[
        bool, typer.Option("--append", help="Add the batch to the --history log: all or nothing.")
    ] = False,
    separator: Annotated[
        str | None, typer.Option(help="Between the cells that are printed.", show_default=",")
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Print the next batch of decisions as CSV to fill in, or add it to the log."""
    from ppts.live.appending import appending, leads_to

    options = count, contexts, seed, separator
    with plain_errors():
        if append and not history:
            raise ValueError("--append needs --history LOG. Start a log with: > log.csv")
        if not (history and (append or leads_to(sys.stdout, history))):
            batch = _trial(file, history, decimal, encoding).suggest(*options)
            typer.echo(batch.encode(), nl=False)
            return
        with appending(history) as log:
            rows, added = _trial(file, history, decimal, encoding).continuation(log, *options)
            (log.replace if append else log.extend)(rows)
        typer.echo(f"Added {added:,} rows to {history}.", err=True)


@app.command()
def status(
    file: Model,
    history: History = None,
    study: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A file that ppts.Study made.")
    ] = None,
    contexts: Contexts = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Show what the agent in FILE believes, with its sampler's diagnostics."""
    with plain_errors():
        if history and study:
            raise ValueError("Give --history or --study, not both.")
        trial = _trial(file, history, decimal, encoding)
        if study:
            trial.read_study(study)
        typer.echo(trial.status(contexts))


def _trial(file: Path, history: Path | None, decimal: str | None, encoding: str | None) -> "Trial":
    from ppts.live.commands import Trial

    with redirect_stdout(sys.stderr):  # What the file prints must not end up in the CSV.
        agents = _read(file, None)["agents"]
    trial = Trial.of(agents, partial(typer.echo, err=True), decimal, encoding)
    if history:
        trial.read_history(history)
    return trial


def _read(file: Path, sampler: str | None) -> dict[str, Any]:
    """Run a model file, and return the arguments of `simulate` that it sets."""
    # As for a script, the file can import its neighbours.
    sys.path.insert(0, str(file.resolve().parent))
    names = runpy.run_path(str(file))
    if "agent" not in names:
        raise ValueError(f"{file} sets no `agent`. Add: agent = ppts.Agent(model, actions=...)")
    agents = names["agent"] if isinstance(names["agent"], Mapping) else {file.stem: names["agent"]}
    if sampler:
        agents = {
            name: agent.clone(sampler=sampler) if hasattr(agent, "sampler") else agent
            for name, agent in agents.items()
        }
    optional = ("environment", "contexts", "candidates", "rounds", "runs")
    return {"agents": agents} | {name: names[name] for name in optional if name in names}


@contextmanager
def _dask(address: str) -> Iterator[None]:
    import joblib

    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler needs Dask. Install the extra: ppts[dask]") from error
    with Client(address, timeout=10), joblib.parallel_config(backend="dask"):
        yield


def _simulate(options: dict[str, Any], out: Path | None, default: Path) -> tuple[Any, Path]:
    """Use `out`, or else the first of NAME, NAME-2, ... that holds no other experiment."""
    from ppts.experiments import SettingsChanged, simulate

    folder, numbers = out or default, itertools.count(2)
    while True:
        try:
            return simulate(**options, out=folder), folder
        except SettingsChanged:
            if out:
                raise
            folder = default.with_name(f"{default.name}-{next(numbers)}")


def _print_summary(result: "xr.DataTree") -> None:
    import pandas as pd

    from ppts.diagnostics import diagnose
    from ppts.experiments import summary

    figures = summary(result)

    def with_error(name: str) -> list[str]:
        pairs = zip(figures[name], figures[f"{name}_se"], strict=True)
        return [f"{mean:.4g}" + ("" if pd.isna(se) else f" ± {se:.2g}") for mean, se in pairs]

    def formatted(values: Any, form: str) -> list[str]:
        return ["-" if pd.isna(value) else format(value, form) for value in values.values]

    table = {"regret ± se": with_error("regret")}
    if "difference" in figures:
        table["less the first"] = ["-", *with_error("difference")[1:]]
    if "checkpoints" in result:
        checks = result["checkpoints"].to_dataset().reindex(policy=list(figures.index))
        every = ("run", "checkpoint")
        if checks["pareto_k"].notnull().any():
            table["Pareto k"] = formatted(checks["pareto_k"].max(every), ".2f")
        table["R-hat"] = formatted(checks["r_hat"].max(every), ".3f")
        table["ESS"] = formatted(checks["ess_bulk"].min(every), ",.0f")
    if "divergences" in result["stats"]:
        total = result["stats"]["divergences"].sum(("run", "round"), min_count=1)
        table["divergences"] = formatted(total, ",.0f")
    if figures["failed"].any():
        table["failed runs"] = formatted(figures["failed"], "d")
    typer.echo(f"{result.attrs['runs']:,} runs of {result.attrs['rounds']:,} rounds\n")
    typer.echo(pd.DataFrame(table, index=list(figures.index)).to_string(col_space=12) + "\n")
    if "checkpoints" in result:
        typer.echo(f"R-hat and ESS: the worst at any checkpoint.\n{diagnose(result)}\n")


def _write(result: "xr.DataTree", folder: Path) -> None:
    from matplotlib.figure import Figure

    from ppts.plots import plot_regret, write_report

    # A notebook may hold the last result open, which would lock it against writing in place.
    result.to_netcdf(folder / "result.part", engine="h5netcdf")
    (folder / "result.part").replace(folder / "result.nc")
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    plot_regret(result, ax=figure.subplots())
    figure.savefig(folder / "regret.png", dpi=150)
    write_report(result, folder / "report.html", title=folder.resolve().name)
    typer.echo(f"Wrote result.nc, regret.png and report.html in {folder}")
