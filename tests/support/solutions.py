"""An exercise's solution or stub as a function, with any edits to its text."""

from tutorlib.exercises.handouts import answer_in, handout


def solved(name, edits=()):
    code = handout(name).code
    for old, new in edits:
        assert old in code, old
        code = code.replace(old, new)
    return answer_in(code, name)


def stub(name):
    return answer_in(handout(name).stub, name)
