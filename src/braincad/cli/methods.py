"""`braincad methods`."""

from braincad.cli.printing import print_paragraph, print_table


def methods() -> None:
    """List every stage, method and suite, with its paper."""
    from braincad.methods import catalogue
    from braincad.methods.stage import Stage, spell
    from braincad.methods.suites import SUITES

    def parameters(stage: Stage) -> str:
        return "\n".join(
            f"{name}={'/'.join(map(spell, each.candidates))}: {each.summary}"
            + (f" ({', '.join(each.choices)})" if each.choices else "")
            for name, each in stage.parameters.items()
        )

    print_paragraph(
        "A method is a name or FEATURES+REDUCER+CLASSIFIER; the default is "
        f"{catalogue.DEFAULT_METHOD}. A parameter with several values is tuned. Fix it, or give "
        "other values, after a colon: dwt+pca:components=20+svm:kernel=linear,C=0.1/1"
    )
    print()
    for title, stages in (
        ("Features", catalogue.FEATURES),
        ("Reducer", catalogue.REDUCERS),
        ("Classifier", catalogue.CLASSIFIERS),
    ):
        rows = [(s.name, s.summary, s.paper or "", parameters(s)) for s in stages.values()]
        print_table([title, "What it is", "Paper", "Parameters"], rows)
    print_table(
        ["Method", "What it is"], [(n, "; ".join(m.describe())) for n, m in catalogue.NAMED.items()]
    )
    suites = [(name, suite.summary, len(suite.cells)) for name, suite in SUITES.items()]
    print_table(["Suite (and paper)", "What it compares", "Methods"], suites)
