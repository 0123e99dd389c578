"""The examples in docs/."""

import re

from support import ROOT


def example(page, language):
    """The first block of code in this language."""
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]
