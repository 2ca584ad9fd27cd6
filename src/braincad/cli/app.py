"""The program: its list of commands, and those that describe the installation."""

from typing import Annotated

import typer
from typer import Option

from braincad.cli.cohorts import check, demo, evaluate, rerun, train
from braincad.cli.console import command_context, print_paragraph, print_table
from braincad.cli.measure import measure
from braincad.cli.options import Running, spread_groups
from braincad.cli.scans import features, predict
from braincad.cli.segment import segment
from braincad.cli.serve import serve
from braincad.stages import Stage, spell
from braincad.version import VERSION


def methods() -> None:
    """List every stage, method and suite, with its paper."""
    from braincad.estimators.catalogue import CLASSIFIERS, REDUCERS
    from braincad.features.catalogue import EXTRACTORS
    from braincad.models.catalogue import DEFAULT_METHOD, NAMED, SUITES

    def parameters(stage: Stage) -> str:
        return "\n".join(
            f"{name}={'/'.join(map(spell, each.candidates))}: {each.summary}"
            + (f" ({', '.join(each.choices)})" if each.choices else "")
            for name, each in stage.parameters.items()
        )

    print_paragraph(
        "A method is a name or FEATURES+REDUCER+CLASSIFIER; the default is "
        f"{DEFAULT_METHOD}. A parameter with several values is tuned. Fix it, or give "
        "other values, after a colon: dwt+pca:components=20+svm:kernel=linear,C=0.1/1"
    )
    print()
    for title, stages in (
        ("Features", EXTRACTORS),
        ("Reducer", REDUCERS),
        ("Classifier", CLASSIFIERS),
    ):
        rows = [(s.name, s.summary, s.paper or "", parameters(s)) for s in stages.values()]
        print_table([title, "What it is", "Paper", "Parameters"], rows)
    print_table(["Method", "What it is"], [(n, "; ".join(m.describe())) for n, m in NAMED.items()])
    suites = [(name, suite.summary, len(suite.cells)) for name, suite in SUITES.items()]
    print_table(["Suite (and paper)", "What it compares", "Methods"], suites)


def models() -> None:
    """List the ready-trained models, with what each is for."""
    from braincad.models.ready import ready_models

    for each in ready_models():
        facts = {
            "Takes": each.takes,
            "Answers": each.answers,
            "Use": each.usage,
            "Terms": f"{each.terms} In full: {each.notice}",
            "Model card": f"{each.card}, in braincad's manual",
        }
        print_table([each.name, each.purpose], facts.items())


def cache(clear: Annotated[bool, Option("--clear", help="Empty it first.")] = False) -> None:
    """Show where the cache lies and how large it is."""
    with command_context(Running()):
        from braincad.runtime.cache import Cache, size_limit
        from braincad.runtime.output import remove_scratch

        store = Cache()
        if clear:
            store.shrink(0)
            remove_scratch(store.folder)
        print(f"{store.folder}: {store.size() / 1e9:.2f} GB of at most {size_limit() / 1e9:g} GB")


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for command in (
    demo,
    check,
    evaluate,
    train,
    predict,
    segment,
    measure,
    features,
    rerun,
    methods,
    models,
    serve,
    cache,
):
    app.command()(spread_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"braincad {VERSION}")
        raise typer.Exit


@app.callback()
def _braincad(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Computer-aided diagnosis from brain MRI, with scores that hold on new patients."""
