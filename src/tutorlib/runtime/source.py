"""A function's source text, less all that cannot change what it does."""

import ast
import io
import linecache
import re
import textwrap
import tokenize
import types
from collections.abc import Iterator
from functools import lru_cache

# Triton compiles by these: `BLOCK: tl.constexpr` and `n: tl.int64` are code, unlike `x: Tensor`.
_MEANT_FOR_TRITON = re.compile(r"\b(constexpr|const|pointer_type|u?int\d+|b?float\d+\w*)\b")
_END_OF_HEADING = re.compile(rb"[^:]*:")


def without_blanks(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())


def without_layout(cpp: str) -> str:
    """C++ with no comments of one line, and no spaces at all."""
    return "".join(re.sub("//.*", "", cpp).split())


@lru_cache(maxsize=256)
def bare(source: str) -> str:
    """Python source without comments, docstrings, blank lines and trailing spaces."""
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            first, last = node.body[0].lineno, node.body[0].end_lineno or 0
            if first > node.lineno and all(other.lineno > last for other in node.body[1:]):
                lines[first - 1 : last] = [""] * (last - first + 1)
    return without_blanks("\n".join(lines))


def _is_a_hint(annotation: ast.expr | None) -> bool:
    return annotation is not None and not _MEANT_FOR_TRITON.search(ast.unparse(annotation))


def _edits(source: bytes) -> Iterator[tuple[int, int, str]]:
    """Where each heading and annotated assignment starts and ends, and its text without hints."""
    lines = source.splitlines(keepends=True)

    def at(line: int | None, column: int | None) -> int:
        return sum(map(len, lines[: (line or 1) - 1])) + (column or 0)

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            start = at(node.lineno, node.col_offset)
            parts = [*ast.iter_child_nodes(node.args), *filter(None, [node.returns])]
            ends = [at(p.end_lineno, p.end_col_offset) for p in parts]  # type: ignore[attr-defined]
            colon = _END_OF_HEADING.match(source, max(ends, default=start))
            assert colon
            for parameter in ast.iter_child_nodes(node.args):
                if isinstance(parameter, ast.arg) and _is_a_hint(parameter.annotation):
                    parameter.annotation = None
            yield start, colon.end(), f"def {node.name}({ast.unparse(node.args)}):"
        elif isinstance(node, ast.AnnAssign) and _is_a_hint(node.annotation):
            if node.value:
                start = at(node.target.end_lineno, node.target.end_col_offset)
                hint_end = at(node.annotation.end_lineno, node.annotation.end_col_offset)
                yield start, source.index(b"=", hint_end), " "
            else:
                yield at(node.lineno, node.col_offset), at(node.end_lineno, node.end_col_offset), ""


@lru_cache(maxsize=256)
def without_hints(source: str) -> str:
    """Bare source without type annotations. A heading goes on one line, however it was wrapped."""
    text = source.encode()
    for start, end, plain in sorted(_edits(text), reverse=True):
        text = text[:start] + plain.encode() + text[end:]
    return without_blanks(text.decode())


def first_line(node: ast.FunctionDef) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


@lru_cache(maxsize=256)
def _functions_at(file: str, line: int) -> list[str]:
    found = []
    for node in ast.walk(ast.parse(file)):
        if isinstance(node, ast.Lambda) and node.lineno == line:
            found.append(bare(f"({ast.get_source_segment(file, node)})"))
        elif isinstance(node, ast.FunctionDef) and first_line(node) == line:
            text = textwrap.dedent("\n".join(file.splitlines()[line - 1 : node.end_lineno]))
            still_indented = text[0] == " "  # a string inside it reaches further left
            found.append(bare(f"if 1:\n{text}" if still_indented else text))
    return found


def texts_of(fn: types.FunctionType) -> list[str]:
    """The bare source of `fn`, and of any other lambda that starts on the same line."""
    code = fn.__code__
    file = "".join(linecache.getlines(code.co_filename, fn.__globals__))
    if found := _functions_at(file, code.co_firstlineno):
        return found
    raise ValueError(f"The source of {fn.__name__} cannot be read. Define it in a cell.")
