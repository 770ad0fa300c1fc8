"""`make memcheck` turns the caching allocator off, and a failed capture spoils every later test."""

import ast
from pathlib import Path


def test_every_test_that_captures_a_graph_says_that_it_needs_the_allocator():
    sources = {path: path.read_text() for path in Path(__file__).parent.glob("test_*.py")}
    tests = [
        ast.unparse(node)
        for path, source in sources.items()
        if path != Path(__file__) and "mark.memcheck" in source
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef)
    ]
    capturing = [test for test in tests if "cuda.graph(" in test or "reduce-overhead" in test]
    assert capturing and not [test for test in capturing if "mark.allocator" not in test]
