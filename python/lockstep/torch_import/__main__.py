"""Lists the core ATen ops that `from_torch` converts, and those that it does not."""

import textwrap

from .table import core_coverage

for title, names in zip(("Covered", "Missing"), core_coverage(), strict=True):
    print(textwrap.fill(f"{title} ({len(names)}): {', '.join(names)}", 100, subsequent_indent="  "))
