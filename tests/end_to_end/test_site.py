"""`make site`, read in a browser with no network."""

import base64
import hashlib
import html
import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from urllib.request import url2pathname

import pytest
from filelock import FileLock
from support import repeats
from support.lessons import LESSONS, ROOT

pytest.importorskip("playwright")

import drawing
import site_driver as driver
from playwright.sync_api import expect
from site_driver import LAPTOP, PHONE

import tutorlib
from tutorlib.classroom import notebooks
from tutorlib.exercises import catalog
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.handouts import handout

pytestmark = [pytest.mark.browser, pytest.mark.slow]

ALWAYS = LESSONS[9:10]  # `make test` draws only these lessons' widgets
SCREENS = list(product([PHONE, LAPTOP], ["light", "dark"]))
each_screen = pytest.mark.parametrize("width, theme", SCREENS)
each_lesson = pytest.mark.parametrize(
    "lesson", repeats.with_repeats(LESSONS, always=ALWAYS), ids=lambda path: path.stem
)


@pytest.fixture(scope="module")
def site(tmp_path_factory, worker_id):
    """Parallel workers share one build."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder if worker_id == "master" else folder.parent) / "site"
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", "site", "-d", folder / "_trees"]
    if not repeats.WANTED:
        command += ["-D", f"widgets_of={','.join(path.stem for path in ALWAYS)}"]
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "index.html").exists():
            subprocess.run([*command, ".", folder], cwd=ROOT, check=True)
    return folder


def visit(page, site, lesson):
    page.goto((site / "notebooks" / f"{lesson.stem}.html").as_uri())


def file_at(address):
    return Path(url2pathname(address.removeprefix("file://").partition("?")[0]))


def digest(data):
    return hashlib.sha256(data).hexdigest()


def in_the_browser(panel):
    """A widget's words, and its pictures."""
    loaded = "(images) => Promise.all(images.map((image) => image.decode().then(() => image.src)))"
    addresses = panel.locator(".views img").evaluate_all(loaded)
    pictures = [digest(file_at(address).read_bytes()) for address in addresses]
    return panel.locator(".views").text_content(), pictures


def in_python(views):
    pictures = [digest(base64.b64decode(data)) for data in re.findall('base64,(.+?)"', views)]
    return html.unescape(re.sub("<.+?>", "", views)), pictures


REPLAY_MOVES = """
import json, pathlib
panel, file, shown = _panel, pathlib.Path({file!r}), []
for values in json.loads(file.read_text()):
    for control, value in zip(panel.controls.values(), values, strict=True):
        options = getattr(control, "options", [False, True])
        control.value = next(option for option in options if str(option) == value)
    shown.append("".join(view.html for view in panel.views))
file.write_text(json.dumps(shown))
"""


@each_lesson
def test_every_control_gives_the_figures_of_the_python_widget(site, lesson, tmp_path):
    cells = [cell for cell in notebooks.read(lesson).cells if drawing.widget_in(cell)]
    moves, seen = {cell.id: [] for cell in cells}, {cell.id: [] for cell in cells}
    for steps, screen in enumerate(SCREENS, 1):  # each screen goes to other states
        with driver.reading(*screen) as page:
            visit(page, site, lesson)
            for cell, panel in zip(cells, driver.panels(page), strict=True):
                for control, _ in product(driver.controls(panel), range(steps)):
                    driver.move(control)
                    moves[cell.id].append([*map(driver.value_of, driver.controls(panel))])
                    seen[cell.id].append(in_the_browser(panel))
    for cell in cells:
        assert any(state != seen[cell.id][0] for state in seen[cell.id]), "it never moved"
        (tmp_path / cell.id).write_text(json.dumps(moves[cell.id]))
    drawing.run_with([lesson], lambda _, cell: REPLAY_MOVES.format(file=str(tmp_path / cell.id)))
    for cell in cells:
        assert seen[cell.id] == [*map(in_python, json.loads((tmp_path / cell.id).read_text()))]


@each_lesson
def test_a_page_is_light_has_its_formulas_and_fits_a_phone(site, lesson):
    with driver.reading(PHONE) as page:
        asked = []
        page.on("request", lambda request: asked.append(file_at(request.url)))
        visit(page, site, lesson)
        expect(page.locator(".math:not(:has(mjx-container))")).to_have_count(0, timeout=60_000)
        assert sum(file.stat().st_size for file in set(asked)) < 3e6
        assert not page.locator("mjx-merror").count()
        assert not page.locator("article p", has_text="$").count()
        assert not page.locator("mjx-container", has_text="\\").count()

        list(driver.panels(page))
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE
        for picture in page.locator("article img").all():
            assert picture.bounding_box()["width"] >= 680  # where a label of 11 px is still 10
        for printed in page.locator(".cell_output .stream pre").all():
            assert printed.evaluate("text => text.scrollWidth <= text.clientWidth")
        unmarked = """() => [...document.querySelectorAll("article :is(img, table)")].filter(
            (e) => e.getBoundingClientRect().right > innerWidth && !e.closest(".scrolls")).length"""
        page.wait_for_function(f"({unmarked})() === 0")


def test_no_page_asks_for_what_only_a_notebook_can_do(site):
    impossible = (
        r"You made no guess|Run this cell|tutorlib\.hint|notebook-only|Live on |run here|the button"
        r"|(Compile|Measure) gives|[Pp]ress (Compile|Measure|Shift)|[Ii]n a new cell|guess = None"
    )
    for path in (site / "notebooks").glob("*.html"):
        text = html.unescape(re.sub("<(?!span class=.notebook).+?>", "", path.read_text("utf-8")))
        assert re.findall(f".{{0,40}}(?:{impossible}).{{0,40}}", text) == [], path.name


def test_every_guess_has_an_answer_and_every_exercise_its_help(site):
    for lesson in LESSONS:
        text = (site / "notebooks" / f"{lesson.stem}.html").read_text("utf-8")
        assert re.fullmatch("(GV*R)+", "".join(marks_in(text))), lesson.name
        tasks = catalog.lessons()[lesson.stem[:2]]
        assert text.count("<summary>Solution</summary>") == len(tasks)
        assert text.count("ask estimate") + text.count("Download this lesson") == len(tasks)


def marks_in(text):
    names = {"ask guess": "G", "tag_veiled": "V", "tag_reveal": "R"}
    return map(names.get, re.findall("|".join(names), text))


def answer(form, typed):
    form.locator("input").fill(str(typed))
    form.locator("input").press("Enter")
    return form.locator("output").text_content()


@each_screen
def test_a_reader_guesses_checks_an_estimate_and_opens_hints(site, width, theme):
    lesson, tasks = LESSONS[2], catalog.lessons()["02"]
    with driver.reading(width, theme) as page:
        visit(page, site, lesson)
        first, second, *_ = page.get_by_text("The answer:").all()
        guess = page.locator("form.guess").first
        assert "plain number" in answer(guess, "<b>lots</b>") and first.is_hidden()
        discussion = page.locator(".tag_reveal + p").first
        assert discussion.is_hidden()
        answer(guess, "2.5")
        expect(first).to_contain_text("You guessed 2.5")
        assert first.is_visible() and discussion.is_visible() and second.is_hidden()

        task = next(task for task in tasks if isinstance(task, Estimate))
        form = page.locator("form.estimate").first
        assert "too low" in answer(form, -1) and "plain number" in answer(form, "1,5")
        assert "Passed" in answer(form, f" {task.value:,} ")

        summaries = page.locator("details.help > summary").all()
        for place in range(len(handout(tasks[0].name).hints)):
            assert summaries[place + 1].is_hidden()
            summaries[place].press("Enter")
        expect(summaries[place + 1]).to_have_text("Solution")
        assert summaries[place + 1].is_visible()

        address = page.get_by_text("Download this lesson").first.evaluate("link => link.href")
        assert len(notebooks.read(file_at(address)).cells) == len(notebooks.read(lesson).cells)


@each_lesson
def test_an_estimate_gets_the_graders_own_verdict(site, lesson):
    tasks = [task for task in catalog.lessons()[lesson.stem[:2]] if isinstance(task, Estimate)]
    with driver.reading() as page:
        visit(page, site, lesson)
        for task, form in zip(tasks, page.locator("form.estimate").all(), strict=True):
            for number in (task.value, task.value * 1024, *task.slips):
                verdict = tutorlib.check(task.name, number)
                said = answer(form, number)
                assert verdict.detail in said and said.startswith("✓") == verdict.passed


@each_screen
def test_the_front_page_has_a_working_widget(site, width, theme):
    with driver.reading(width, theme) as page:
        page.goto((site / "index.html").as_uri())
        page.wait_for_url("**/README.html")
        (panel,) = driver.panels(page)
        before = in_the_browser(panel)
        driver.move(driver.controls(panel)[0])
        assert in_the_browser(panel) != before


def lands_below_the_header(page, text):
    below = """() => { const top = document.querySelector(":target")?.getBoundingClientRect().top;
        return top > document.querySelector(".mobile-header")?.offsetHeight && top < 300; }"""
    page.wait_for_function(below)
    expect(page.locator("tr:has(:target), p:has(> :target)").first).to_contain_text(text)


def test_a_term_and_a_search_land_on_the_very_words(site):
    with driver.reading(PHONE) as page:
        visit(page, site, LESSONS[7])
        page.locator("a.glossary", has_text="rescale").first.click()
        lands_below_the_header(page, "rescale")

        page.goto((site / "search.html").as_uri() + "?q=Wavefronts")
        results = page.locator("#search-results")
        assert not re.search(r"[\\$]", results.text_content())
        results.get_by_role("link", name="Bank conflicts").first.click()
        lands_below_the_header(page, "wavefront")

        page.goto((site / "search.html").as_uri() + "?q=<img src=x>(zzz")
        expect(results).to_have_text("No paragraph has all of those words.")
