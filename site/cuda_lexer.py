"""Highlights Python, and as C++ the CUDA and C source in its triple-quoted strings."""

import re
from collections.abc import Iterator
from typing import Any

from pygments.lexers import CudaLexer, PythonLexer
from pygments.token import Error, Text

_LONG_STRING = re.compile(r'r?"""(.*?)"""', re.DOTALL)
_LOOKS_NATIVE = re.compile(r'__global__|__device__|^r""".*;', re.DOTALL)


class PythonWithCuda(PythonLexer):
    def get_tokens_unprocessed(self, text: str, *_: Any) -> Iterator[tuple[int, Any, str]]:
        strings = _LONG_STRING.finditer(text)
        sources = [range(*found.span(1)) for found in strings if _LOOKS_NATIVE.search(found[0])]
        for start, kind, word in super().get_tokens_unprocessed(text):
            inside = next((source for source in sources if start in source), None)
            if inside is None:
                yield start, kind, word
            elif start == inside.start:
                cpp = CudaLexer().get_tokens_unprocessed(text[start : inside.stop])
                yield from ((start + at, Text if k is Error else k, w) for at, k, w in cpp)


def setup(app: Any) -> dict[str, bool]:
    for language in ("python", "ipython3"):
        app.add_lexer(language, PythonWithCuda)
    return {"parallel_read_safe": True}
