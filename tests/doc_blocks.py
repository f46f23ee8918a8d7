"""The fenced code blocks of the manual's pages."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    language: str
    code: str

    @property
    def installs(self):
        """Such a block compiles, so `make test-install` runs it, and `make test` all the others."""
        return self.language == "sh" and bool(re.search(r"^(make |pip |scripts/)", self.code, re.MULTILINE))


def blocks_of(page):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return list(map(Block._make, found))


def code_of(page, language):
    blocks = [block for block in blocks_of(page) if block.language == language and not block.installs]
    return "\n".join(block.code for block in blocks)
