"""The manual's commands run, give what it shows, and its links lead somewhere."""

import re
import shutil

import pytest
import yaml

from kernel_pipeline_tests.manual import ROOT, blocks, run_block
from kernel_pipeline_tests.support import REAL_TIMINGS, SMALL_MODELS, call, configure

HOW_TOS = sorted((ROOT / "docs" / "how-to").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *(ROOT / "docs").rglob("*.md")]


NUMBER = r"[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?"
PERCENT = rf"({NUMBER})%"
# The tests' smaller models lose a few points, and a processor's timings may lose any.
POINTS = 12


def flat(text):
    return " ".join(re.sub(r"cpu-[\w-]+", "cpu", text).split())


def lines_not_shown(expected, printed):
    """Finds the lines that the output lacks, in their order. "…" stands for anything.

    Every word and column must be there. A number may be another, but a percentage must be close.
    """
    printed = flat(printed)
    missing = []
    start = 0
    for line in filter(None, map(flat, expected.splitlines())):
        if line == "…":
            continue
        parts = (NUMBER.join(map(re.escape, re.split(NUMBER, part))) for part in line.split("…"))
        pattern = re.compile(r"(?<!\S)" + r"\S*".join(parts) + r"(?!\S)")
        matches = (m for m in pattern.finditer(printed, start) if is_close(line, m[0]))
        if match := next(matches, None):
            start = match.end()
        else:
            missing.append(line)
    return missing


def is_close(line, text):
    pairs = zip(re.findall(PERCENT, line), re.findall(PERCENT, text), strict=False)
    return " cpu" in line or all(abs(float(a) - float(b)) <= POINTS for a, b in pairs)


@pytest.mark.parametrize(
    "printed",
    [
        "m,kernel\n64,gemm_16x16 1 98.0%",
        "m,kernel\n64,gemm_16x16,1 1 98.0% 90.0%",
        "m,kernel\n64,conv_16x16 1 98.0% 90.0%",
        "m,kernel\n64,gemm_16x16 1 70.0% 90.0%",
        "64,gemm_16x16 1 98.0% 90.0%\nm,kernel",
    ],
)
def test_a_line_of_figures_can_fail(printed):
    expected = "m,kernel\n64,gemm_16x16 1 98.0% 90.0%"
    assert lines_not_shown(expected, "m,kernel\n64,gemm_32x8  2  97.1%\n 91.5%") == []
    assert lines_not_shown(expected, printed) == ["64,gemm_16x16 1 98.0% 90.0%"]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *(pytest.param(page, marks=pytest.mark.slow) for page in HOW_TOS)],
    ids=lambda page: page.stem,
)
def test_a_reader_can_follow(page, workspace, amd_tools, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    validation = {**REAL_TIMINGS, "extra_passes": 0, "problems": 10}
    configure(
        workspace, training=SMALL_MODELS, validation=validation, exports={"formats": ["model"]}
    )
    if page.stem == "README":
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = None
    for language, text in blocks(page):
        if language in ("sh", "python"):
            printed = run_block(language, text)
        elif language == "text":
            # A verdict's grade depends on the timings.
            assert lines_not_shown(re.sub(r"\(excellent.*", "", text), printed) == [], printed
    assert printed is not None


def test_the_files_that_the_manual_shows_are_the_examples():
    shown = dict(blocks(ROOT / "docs" / "how-to" / "own-kernel.md"))["yaml"]
    assert yaml.safe_load(shown) == yaml.safe_load((ROOT / "examples/blur/blur.yaml").read_text())
    shown = dict(blocks(ROOT / "README.md"))["csv"]
    assert (ROOT / "examples" / "timings.csv").read_text().startswith(shown)


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_every_page_is_in_the_readme():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[2:] if f"({page.relative_to(ROOT)}" not in readme] == []


def test_examples_spares_what_the_reader_changed(tmp_path):
    assert call("examples", tmp_path / "e").code == 0
    (tmp_path / "e" / "timings.csv").write_text("mine")
    (tmp_path / "e" / "kernels.txt").unlink()
    called = call("examples", tmp_path / "e")
    assert "1 file was copied" in called.out
    assert "timings.csv" in called.err
    assert (tmp_path / "e" / "timings.csv").read_text() == "mine"
