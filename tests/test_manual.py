"""Every Python snippet of the README and the manual runs. Those of one page run in order, as a reader would."""

import re
from pathlib import Path

import pytest

from tests.manual import readers_files, readers_folder, run_code

__all__ = ["readers_files", "readers_folder"]

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if b"```python" in page.read_bytes()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("readers_folder")
def test_the_snippets_run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    snippets = list(SNIPPET.finditer(text))
    assert len(snippets) == text.count("```python")
    for snippet in snippets:
        lines_above = "\n" * text.count("\n", 0, snippet.start(1))  # so that a traceback names the page's own line
        run_code(lines_above + snippet[1], str(page), namespace)
