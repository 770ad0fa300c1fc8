"""Every file that a class sends is read, or named with the cause."""

import io
import os
import zipfile

import nbformat
import pytest
from support.classes import code, graded, notebook_of
from support.lessons import ROOT

from tutorlib.classroom import handins
from tutorlib.classroom.notebooks import NotebookError

NOTEBOOK = nbformat.writes(notebook_of(code("my_waves = None", "answer:waves"))).encode()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def collected(folder, files):
    """The problem with each, which is empty for a notebook that was read."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    found = handins.collect([folder])
    assert all(bool(each.cells) != bool(each.problem) for each in found)
    return {str(each.path.relative_to(folder)): each.problem for each in found}


def test_a_notebook_is_read_under_the_names_that_downloads_get(tmp_path):
    names = "a.IPYNB", "b.ipynb.json", "c.ipynb.txt", "d.ipynb (1)", "e.json", "f", ".g.ipynb"
    assert collected(tmp_path, dict.fromkeys(names, NOTEBOOK)) == dict.fromkeys(names, "")


def test_a_bulk_download_is_read_without_its_litter_and_nothing_is_written(tmp_path):
    litter = "__MACOSX/w/._a.ipynb", "w/.ipynb_checkpoints/a-checkpoint.ipynb", "w/.DS_Store"
    inner = zipped(dict.fromkeys(["w/a.ipynb", *litter], NOTEBOOK) | {"w/": ""})
    escaping = "../../up.ipynb", "/root.ipynb", "C:\\work\\windows.ipynb"
    bulk = zipped({"s01/work.ZIP": inner} | dict.fromkeys(escaping, NOTEBOOK))
    inside = "root.ipynb", "s01/work.ZIP/w/a.ipynb", "up.ipynb", "work/windows.ipynb"
    found = collected(tmp_path / "a/b", {"all.zip": bulk} | dict.fromkeys(litter, NOTEBOOK))
    assert found == {f"all.zip/{name}": "" for name in inside}
    assert not list(tmp_path.rglob("up.ipynb"))


def encrypted():
    data = bytearray(zipped({"a.ipynb": NOTEBOOK}))
    data[data.rindex(b"PK\x01\x02") + 8] |= 1
    return bytes(data)


def nested(depth):
    return zipped({"z.zip": nested(depth - 1)} if depth else {"a.ipynb": NOTEBOOK})


BAD_ZIPS = {
    "encrypted": encrypted,
    "not a zip file": lambda: zipped({"a.ipynb": NOTEBOOK})[:-30],
    "Bad CRC": lambda: zipped({"a.ipynb": NOTEBOOK}, zipfile.ZIP_STORED).replace(b"None", b"nOne"),
    "unusual way": lambda: zipped({"a.ipynb": NOTEBOOK}, zipfile.ZIP_BZIP2),
    "larger than 64 MiB": lambda: zipped({"a.ipynb": b" " * (2**26 + 1)}),
    "too many files": lambda: zipped({f"{number}.ipynb": "" for number in range(5000)}),
    "inside 3 others": lambda: nested(3),
    "no notebook": lambda: zipped({}),
}


@pytest.mark.parametrize("cause", BAD_ZIPS)
def test_a_bad_zip_is_named_and_costs_the_next_student_nothing(tmp_path, cause):
    bulk = zipped({"s01.zip": BAD_ZIPS[cause](), "s02.ipynb": NOTEBOOK})
    (path, problem), other = collected(tmp_path, {"all.zip": bulk}).items()
    assert path.startswith("all.zip/s01.zip") and cause in problem
    assert other == ("all.zip/s02.ipynb", "")


def test_other_files_are_named_and_change_neither_the_csv_nor_the_exit_status(tmp_path):
    (tmp_path / "s01.ipynb").write_bytes(NOTEBOOK)
    before = graded(tmp_path)
    for name in "s02.py", "s03.html", "s04.PDF", "s05.tar.gz", "notes.txt":
        (tmp_path / name).write_text("my_waves = 12")
    os.mkfifo(tmp_path / "pipe.ipynb")
    (tmp_path / "contents.ipynb").write_bytes((ROOT / "notebooks/contents.ipynb").read_bytes())
    (tmp_path / "loop").symlink_to(tmp_path)
    ran = graded(tmp_path)
    assert (ran.status, ran.out) == (0, before.out)
    for words in [
        "s02.py: left out. It is a .py file",
        "s03.html: left out. It is a .html file",
        "s04.PDF: left out. It is a .pdf file",
        "s05.tar.gz: left out. Of archives, only a .zip",
        "notes.txt: left out. It is not a notebook",
        "pipe.ipynb: left out",
        "contents.ipynb: left out. It is the course's contents",
        "loop: left out",
    ]:
        assert words in ran.err
    by_name = graded(tmp_path / "s02.py")
    assert by_name.status == 1 and "Hand in the .ipynb" in by_name.marks["s02", ""][1]


def test_a_folder_of_exports_is_refused_and_a_file_given_twice_is_read_once(tmp_path):
    with pytest.raises(NotebookError, match=r"(?s)no notebooks under.*s01\.pdf"):
        collected(tmp_path, {"s01.pdf": b"%PDF"})
    (tmp_path / "a.ipynb").write_bytes(NOTEBOOK)
    assert len(handins.collect([tmp_path / "a.ipynb", tmp_path, tmp_path])) == 2
