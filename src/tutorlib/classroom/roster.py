"""A class's list of students, from a CSV file as a spreadsheet or a learning platform saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tutorlib.classroom.errors import ClassError

# Without their spaces and signs. Of the headings that a roster has, the first here gives the id.
_IDS = "id", "studentid", "userid", "username", "login", "idnumber", "studentnumber", "studentno"
_EMAILS = "email", "emailaddress", "mail"
_NAMES = "name", "fullname", "studentname", "student", "students"
_FIRST_NAMES, _LAST_NAMES = ("firstname", "givenname"), ("lastname", "surname", "familyname")
_HEADINGS = {*_IDS, *_EMAILS, *_NAMES, *_FIRST_NAMES, *_LAST_NAMES}
_DELIMITERS = ",;\t|"
_LARGEST = 2**20  # bytes
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_AS_A_NUMBER = re.compile(r"([1-9]\d{0,2}(?:[,.' ’]\d{3})+|\d+)(?:[.,]00?)?")
_NO_STUDENTS = "pointspossible", "total"  # rows that Canvas and spreadsheets add

Words = tuple[str, ...]
Row = tuple[int, list[str]]  # with its line's number


def words(text: str) -> Words:
    """What matters in a name: no case, accents or signs, and no zeros in front of a number."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W_]+", plain))


@dataclass(frozen=True)
class Student:
    """`aliases` are other things that a file may be named after."""

    id: str
    name: str = ""
    aliases: tuple[str, ...] = ()


def read(path: Path) -> list[Student]:
    text = _text(path)
    headings, rows = _table(path, text)
    if text.count('"') % 2:  # the rows below it would be taken for one name
        line = next(n for n, each in enumerate(text.splitlines(), 1) if each.count('"') % 2)
        raise ClassError(f"{path}, line {line}: a quote is not closed.")
    students: dict[Words, tuple[int, Student]] = {}
    for line, row in rows:
        # Headings come again where two lists were joined.
        if [_heading(cell) for cell in row] == headings or _heading(row[0]) in _NO_STUDENTS:
            continue
        if len(row) > len(headings):
            raise ClassError(
                f"{path}, line {line}: {row[-1]!r} stands under no heading. If a name has a comma "
                "in it, put the name in quotes."
            )
        student = _student(headings, row)
        if not (key := words(student.id)):
            raise ClassError(f"{path}, line {line}: this row has no id: {', '.join(row)}")
        if _ROUNDED.fullmatch(student.id):
            raise ClassError(
                f"{path}, line {line}: a spreadsheet has rounded the id to {student.id}. Format "
                "that column as text, and save it again."
            )
        if (first := students.setdefault(key, (line, student)))[1] != student:
            raise ClassError(
                f"{path}, line {line}: {student.id!r} cannot be told from {first[1].id!r} on line "
                f"{first[0]}. Give each student an id of their own."
            )
    if not students:
        raise ClassError(f"{path} lists no students.")
    return [student for _, student in students.values()]


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_LARGEST + 1)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ClassError(f"{path} is a workbook. Save the roster as CSV.")
    if len(data) > _LARGEST:
        raise ClassError(f"{path} is larger than 1 MiB, which is too large for a roster.")
    text = data.decode("utf-8-sig", errors="replace")
    for line, each in enumerate(text.splitlines(), 1):
        if "\N{REPLACEMENT CHARACTER}" in each or "\0" in each:
            raise ClassError(
                f'{path}, line {line}: this is not UTF-8 text. Save it as "CSV UTF-8".'
            )
    return text


def _heading(cell: str) -> str:
    return "".join(words(cell))


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Those that say something, without the empty cells at their ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not re.match(r"#(\s|$)|sep=|```", cells[0]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ClassError(f"{path}, line {reader.line_num}: {error}.") from None


def _table(path: Path, text: str) -> tuple[list[str], list[Row]]:
    """The headings and the rows below them. A title may stand above, and a bare list has none."""
    readings = [list(_rows(path, text, delimiter)) for delimiter in _DELIMITERS]
    starts = [
        (len(_HEADINGS.intersection(map(_heading, row))), len(row), rows[place:])
        for rows in readings
        for place, (_, row) in enumerate(rows[:20])
    ]
    known, _, rows = max(starts, key=lambda start: start[:2], default=(0, 0, []))
    if known:
        return [_heading(cell) for cell in rows[0][1]], rows[1:]
    if rows and len(rows[0][1]) > 1:
        raise ClassError(
            f"{path}, line {rows[0][0]}: there are several columns, and none is headed id, "
            "username, email or name. Add a first row such as: id,name"
        )
    spaced = [" " in row[0] for _, row in readings[0]]
    if spaced and spaced[0] and 2 * sum(spaced) <= len(spaced):
        line, (first,) = readings[0][0]
        raise ClassError(
            f"{path}, line {line}: is {first!r} a title or a student? Put a line that says id "
            "above the first student."
        )
    return ["id"], readings[0]


def _unformatted(cell: str) -> str:
    """An id that was saved as the number 20260001.0 or 20,260,001 is 20260001."""
    number = _AS_A_NUMBER.fullmatch(cell)
    return re.sub(r"\D", "", number[1]) if number else cell


def _student(headings: Sequence[str], row: Sequence[str]) -> Student:
    cells = dict(reversed(list(zip(headings, map(_unformatted, row), strict=False))))

    def under(choices: Sequence[str]) -> list[str]:
        return [cells.get(heading, "") for heading in choices if heading in headings]

    ids, emails = under(_IDS), under(_EMAILS)
    in_parts = " ".join([*under(_FIRST_NAMES), *under(_LAST_NAMES)]).strip()
    names = [in_parts, *under(_NAMES)] if in_parts else under(_NAMES)
    # Beside a name, a column headed "student" is the id.
    chosen = [*ids, *(under(["student"]) if len(names) > 1 else []), *emails, *names, ""][0]
    name = next((name for name in names if name != chosen), "")
    logins = [each.partition("@")[0] for each in (*ids, *emails)]
    return Student(chosen, name, tuple(filter(None, [*logins, *names])))
