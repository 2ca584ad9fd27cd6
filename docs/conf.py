"""Sphinx's settings. `make docs` builds the manual into site/, and fails on any warning.

The pages are plain Markdown, with no directives, so that they read well in the repository too.
`expand` adds what only the site has: the navigation, the docstrings and the commands' help.
"""

import inspect
import re
from pathlib import Path

from sphinx.errors import ExtensionError
from typer.main import get_command

import braincad
import braincad.estimators
import braincad.imaging
from braincad.cli.app import app as program

project = "braincad"
release = braincad.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # It would turn the dashes of an option into one.

html_theme = "furo"
html_title = f"braincad {release}"
html_show_copyright = False
html_copy_source = False
html_use_index = False
html_show_search_summary = False  # Summaries need a server, and the site must open as files too.
html_static_path = ["site.css"]
html_css_files = ["site.css"]

default_role = "py:obj"  # In a docstring, `evaluate` links to that function.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

DOCS = Path(__file__).parent
PUBLIC_MODULES = (braincad, braincad.estimators, braincad.imaging)


def navigation(home: str) -> str:
    """Make a section of the sidebar from each section of the home page whose table lists pages."""
    trees = []
    for title, text in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", home, re.MULTILINE | re.DOTALL):
        if pages := re.findall(r"^\| \[(.*?)\]\((.*?)\.md\)", text, re.MULTILINE):
            entries = "".join(f"{name.replace('`', '')} <{page}>\n" for name, page in pages)
            trees.append(f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{entries}```\n")
    return "".join(trees)


def with_docstrings(page: str) -> str:
    """Replace each item of the API page's lists by that name's docstring."""
    item = re.compile(r"^- `(braincad[\w.]*)\.(\w+)`$", re.MULTILINE)
    public = {
        (module.__name__, name): getattr(module, name)
        for module in PUBLIC_MODULES
        for name in module.__all__
    }
    if wrong := set(item.findall(page)) ^ set(public):
        names = ", ".join(sorted(map(".".join, wrong)))
        raise ExtensionError(f"docs/api.md must list the public names, and differs in: {names}")

    def directive(match: re.Match[str]) -> str:
        module, name = match.groups()
        body = f".. autofunction:: {name}"
        if inspect.isclass(public[module, name]):
            bases = "BaseEstimator, BaseException, ClassifierMixin, SelectorMixin, TransformerMixin"
            body = f".. autoclass:: {name}\n   :members:\n   :inherited-members: {bases}, dict"
        return f"```{{eval-rst}}\n.. currentmodule:: {module}\n\n{body}\n```\n"

    return item.sub(directive, page)


def option_table(records: dict[str, str]) -> str:
    """Tabulate options with their help, as plain text apart from its code spans."""
    rows = ["| Option | Meaning |", "|---|---|"]
    for usage, meaning in records.items():
        escaped = re.sub(r"[|*<\[]", r"\\\g<0>", meaning)
        rows.append(f"| `{usage}` | {escaped} |")
    return "\n".join(rows)


def command_reference() -> str:
    """Describe each command as its `--help` does, but give the options that they share once."""
    parts, shared = [], {}
    for name, command in get_command(program).commands.items():
        context, panels, usage = command.make_context(name, [], resilient_parsing=True), {}, []
        for each in command.params:
            option, meaning = each.get_help_record(context)
            if each.param_type_name == "argument":
                usage.append(option := each.metavar)
            elif each.required:
                usage.append(option)
            panels.setdefault(each.rich_help_panel, {})[option] = meaning
        parts += [f"## {name}", command.help, f"```\n{' '.join(['braincad', name, *usage])}\n```"]
        if own := panels.pop(None, None):
            parts.append(option_table(own))
        if panels:
            links = [f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in panels]
            parts.append(f"It also takes the options for {' and '.join(links)}.")
        for title, records in panels.items():
            shared.setdefault(title, {}).update(records)
    for title, records in sorted(shared.items()):
        parts += [f"## {title}", option_table(records)]
    return "\n" + "\n\n".join(parts) + "\n"


def expand(app, name: str, source: list[str]) -> None:
    """Complete a page as Sphinx reads it."""

    def download(link: re.Match[str]) -> str:
        outside = not ((DOCS / name).parent / link[1]).resolve().is_relative_to(DOCS)
        return f"](path:{link[1]})" if outside else link[0]

    # A Markdown file outside docs/, such as a notice, is no page of the site.
    page = re.sub(r"]\((\.\./[^)#]*\.md)(#[^)]*)?\)", download, source[0])
    if name == "index":
        page += navigation(page)
    elif name == "methods":
        page += "\n```{toctree}\n:hidden:\n:glob:\n\npapers/*\n```\n"
    elif name == "api":
        page = with_docstrings(page)
    elif name == "commands":
        page += command_reference()
    source[0] = page


def skip_routing(app, what, name: str, member, skip, options) -> bool | None:
    """Leave out the methods for metadata routing, which scikit-learn adds to every estimator."""
    return True if re.fullmatch(r"set_\w+_request|get_metadata_routing|set_output", name) else None


def setup(app) -> None:
    app.connect("source-read", expand)
    app.connect("autodoc-skip-member", skip_routing)
