"""The manual's code runs, its links lead somewhere, and it covers the public names."""

import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import fastnets
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.mlp.regressor import _LOSSES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PUBLIC = [
    *fastnets.__all__,
    *(f"{part}.{name}" for part in ("plot", "dask") for name in getattr(fastnets, part).__all__),
]


def read(page):
    return page.read_text(encoding="utf-8")


def python_blocks(page):
    """Each is padded, so that a traceback gives the page's line numbers."""
    text = read(page)
    blocks = (block for block in FENCE.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find(name):
    module, _, name = name.rpartition(".")
    return getattr(getattr(fastnets, module) if module else fastnets, name)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), namespace)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", prose)
    assert [link for link in links if not resolves(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_names_are_defined_where_the_link_leads(page):
    def is_defined(name, path):
        return re.search(rf"^ *(def|class) {name}\b|^{name} =", read(page.parent / path), re.M)

    links = re.findall(r"\[`(\w+)`\]\(([^)]+\.py)\)", read(page))
    assert [link for link in links if not is_defined(*link)] == []


def test_the_only_prange_is_where_the_readme_says():
    users = [path for path in (ROOT / "fastnets").rglob("*.py") if "prange(" in read(path)]
    assert users == [ROOT / re.search(r"one `prange`, in \S+\((.+?)\)", read(PAGES[0]))[1]]


@pytest.mark.parametrize(
    ("names", "page", "owner"),
    [
        (RADIAL_FUNCTIONS, "docs/kernels.md", fastnets.kernel_matrix),
        (_LOSSES, "docs/mlp.md", fastnets.MLPRegressor),
    ],
)
def test_the_manual_lists_every_row_of_a_table(names, page, owner):
    assert [name for name in names if f"`{name}`" not in read(ROOT / page)] == []
    assert [name for name in names if f'"{name}"' not in owner.__doc__] == []


def test_api_page_names_everything():
    named = re.findall(r"`(\w+)`", read(ROOT / "docs" / "api.md"))
    assert [name for name in PUBLIC if name.rpartition(".")[2] not in named] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_is_numpydoc(name):
    thing = find(name)
    doc = inspect.cleandoc(thing.__doc__ or "")
    assert re.match(r".+\.(\n\n|$)", doc), "The summary is one line, and ends in a full stop."
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return

    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", doc, flags=re.MULTILINE)
    section = dict(zip(parts[::2], parts[1::2], strict=True)).get("Parameters", "")
    entries = re.findall(r"^\*{0,2}(\w[\w, ]*?)(?: :.*)?$", section, re.MULTILINE)
    described = {parameter for entry in entries for parameter in entry.split(", ")}
    actual = set(inspect.signature(thing).parameters)
    assert described <= actual
    prose = doc.replace(section, "") if section else doc
    if not any(f"`{other}`" in prose for other in fastnets.__all__ if other != name):
        assert described == actual, "Describe each parameter, or name the class that does."


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isclass(find(name))])
def test_methods_have_docstrings(name):
    methods = inspect.getmembers(find(name), inspect.isfunction)
    assert [key for key, method in methods if key[0] != "_" and not inspect.getdoc(method)] == []
