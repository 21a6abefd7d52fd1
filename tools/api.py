#!/usr/bin/env python3
"""Writes docs/api-c.md and docs/api-fortran.md from the comments in the headers and the module.

A header is a series of paragraphs. A comment alone is a heading, with optional text below it. Any
other paragraph is a comment and what it describes: one declaration, or several that each have a
trailing comment as well. A public name without a comment is an error. `--check` writes nothing,
and fails if a page is stale.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIRST_HEADERS = [
    "status",
    "trainer",
    "steps",
    "score",
    "weights",
    "onnx",
    "shape",
    "tensor",
    "graph",
]
NOTE = "`tools/api.py` generates this page from {}. [The library](library.md) is the guide."


def prose(comment: str) -> str:
    return re.sub(r"^ *(/\*|\*|!) ?| ?\*/$", "", comment.strip(), flags=re.MULTILINE).strip()


def declared_name(code: str) -> str:
    """The first lk_ name that is followed by a parameter list, a body or a semicolon."""
    name = re.search(r"\b(lk_\w+|DL\w+)(?=\(| \{|;)|\bLK_\w+", code)
    return name[0] if name else sys.exit(f"cannot find a name in: {code}")


def c_paragraph(header: Path, paragraph: str) -> str:
    parts = re.fullmatch(r"(/\*.*?\*/)(?:\n(.*))?", paragraph, re.DOTALL)
    if not parts:
        sys.exit(f"{header}: {declared_name(paragraph)} has no comment")
    text, code = prose(parts[1]), parts[2]
    if not code:
        return f"### {text}"
    declarations = re.findall(r"^[a-z][^;]*;.*", code, re.MULTILINE)
    if len(declarations) > 1:
        for declaration in declarations:
            if not declaration.endswith("*/"):
                sys.exit(f"{header}: {declared_name(declaration)} has no comment of its own")
    elif not code.startswith("#"):
        text = f"#### `{declared_name(code)}`\n\n{text}"
    return f"{text}\n\n```c\n{code}\n```"


def c_page() -> Iterator[str]:
    folder = ROOT / "include/lockstep"
    headers = [folder / f"{name}.h" for name in FIRST_HEADERS]
    headers += sorted(set(folder.glob("*.h")) - {*headers, folder / "lockstep.h"})
    intros = {h: prose(h.read_text().split("\n#ifndef")[0]).split("\n\n") for h in headers}
    yield "# C API"
    yield NOTE.format("the headers") + "\n`<lockstep/lockstep.h>` includes every header."
    yield "\n".join(
        f"- [{title}](#{title.lower().replace(',', '').replace(' ', '-')})"
        for title, *_ in intros.values()
    )
    for header, (title, *intro) in intros.items():
        yield from [f"## {title}", f"`#include <lockstep/{header.name}>`", *intro]
        body = re.split(r"\n(?:LK_BEGIN_API|#include .*)\n", header.read_text())[-1]
        body = re.sub(r"(LK_END_API\n)?#endif\n$", "", body).strip()
        yield from (c_paragraph(header, p) for p in re.split(r"\n\n(?=\S)", body))


def fortran_signature(source: str, name: str) -> str:
    """A procedure's first line, and the declarations of its arguments."""
    head = rf"^ {{4}}(\w[^!\n]*\b{name}\(.*)\n((?: {{8}}.*\n)*)"
    first, body = re.findall(head, source.split("\ncontains\n")[1], re.MULTILINE)[0]
    arguments = re.findall(r"^ {4}(.*(?:intent\(|allocatable :: text).*)", body, re.MULTILINE)
    return "\n".join([first, *arguments])


def fortran_page() -> Iterator[str]:
    source = (ROOT / "fortran/lockstep.f90").read_text()
    yield from ["# Fortran API", NOTE.format("the module"), prose(source.split("\nmodule ")[0])]
    shown = set()
    for name in re.findall(r"\w+", " ".join(re.findall(r"public :: (.*)", source))):
        statement = rf"[^!\n]*(?:::|,|interface|function|subroutine) {name}\b.*"
        found = re.search(rf"((?:^ {{4}}!.*\n)+) {{4}}({statement})\n(.*)", source, re.MULTILINE)
        if not found:
            sys.exit(f"fortran/lockstep.f90: {name} has no comment")
        comment, code, next_line = found.groups()
        if code in shown:
            continue
        shown.add(code)
        if code.startswith("interface"):
            specifics = re.findall(r"\w+", next_line)[2:]
            code = "\n\n".join(fortran_signature(source, s).replace(s, name) for s in specifics)
        elif "::" not in code:
            code = fortran_signature(source, name)
        yield f"## `{name}`\n\n{prose(comment)}\n\n```fortran\n{code}\n```"


def main() -> None:
    for name, paragraphs in (("api-c", c_page()), ("api-fortran", fortran_page())):
        page, text = ROOT / f"docs/{name}.md", "\n\n".join(paragraphs) + "\n"
        if sys.argv[1:] != ["--check"]:
            page.write_text(text)
        elif page.read_text() != text:
            sys.exit(f"{page} is stale; run tools/api.py")


if __name__ == "__main__":
    main()
