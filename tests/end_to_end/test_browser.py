import re

import pytest

pytest.importorskip("playwright")

import jupyter_driver as driver
from playwright.sync_api import expect
from support.repeats import with_repeats

from tutorlib import widgets
from tutorlib.classroom import notebooks
from tutorlib.course import runner
from tutorlib.exercises import catalog

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def widgets_in(path):
    cells = (cell.source for cell in notebooks.read(path).cells if cell.cell_type == "code")
    return re.findall(r"widgets\.\w+", "\n".join(cells))


LESSONS = {path.stem: widgets_in(path) for path in runner.lessons(driver.NOTEBOOKS)}
WITH_WIDGETS = [name for name, calls in LESSONS.items() if calls]


@pytest.fixture
def open_lesson(tmp_path):
    with driver.serving(tmp_path) as opener:
        yield opener


def test_every_widget_of_the_library_is_in_a_lesson():
    used = {name for names in LESSONS.values() for name in names}
    assert used == {f"widgets.{name}" for name in widgets.__all__}


@pytest.mark.parametrize("lesson", with_repeats(WITH_WIDGETS, always=["04_bank_conflicts"]))
def test_every_control_moves_without_an_error(open_lesson, lesson):
    page, met = open_lesson(lesson), []
    assert driver.run_all(page) == []
    for name, widget in driver.widget_cells(page):
        met.append(name)
        shown = [driver.drawn(widget)]
        for control in widget.locator(".noUi-handle, select, input[type=checkbox]").all():
            if control.get_attribute("type") == "checkbox":
                control.click()
            elif control.get_attribute("role") == "slider":
                driver.nudge(control)
            else:
                index = control.evaluate("menu => (menu.selectedIndex + 1) % menu.length")
                control.select_option(index=index)
            driver.wait_until_idle(page)
            expect(widget).not_to_contain_text(re.compile(r"\w+Error\b"))
            shown.append(driver.drawn(widget))
        assert shown[0] and any(later != shown[0] for later in shown[1:]), f"{name} never moved"
    assert met == LESSONS[lesson]


def test_cuda_is_coloured_as_cpp_and_a_long_cell_counts_its_seconds(open_lesson):
    page = open_lesson("03_coalescing")
    cell = driver.show_cell(page, "__global__")

    def colour_of(text):
        return cell.get_by_text(text).last.evaluate("word => getComputedStyle(word).color")

    expect(cell.locator(".tutorlib-cpp").first).to_be_visible(timeout=60_000)
    assert len({colour_of(re.compile("^if$")), colour_of("threadIdx"), colour_of('r"""')}) == 3

    cell = driver.show_cell(page, "tutorlib.start")
    cell.locator(".cm-content").fill("input()  # which runs until it is answered")
    page.keyboard.press("Control+Enter")
    expect(cell.locator(".tutorlib-running")).to_contain_text("Running for", timeout=60_000)
    cell.locator(".jp-Stdin-input").press("Enter")
    expect(page.locator(".tutorlib-running")).to_have_count(0, timeout=60_000)


def test_a_pass_with_a_hint_is_in_the_contents_after_a_restart(tmp_path):
    first, second = catalog.lessons()["01"][:2]
    with driver.serving(tmp_path, with_outputs=False) as open_lesson:
        expect(open_lesson("contents").get_by_text("passed none")).to_be_visible(timeout=60_000)
        page = open_lesson("01_memory_hierarchy")
        driver.edit_and_run(page, "tutorlib.start", "", "")
        driver.edit_and_run(page, f'check("{first.name}"', "", "")
        cell = driver.show_cell(page, f'check("{first.name}"')
        for button, words in [("Hint", "Hint 1 of"), ("Hint", "Hint 2 of"), ("Original", "again")]:
            cell.get_by_role("button", name=button).click()
            expect(cell.locator(".tutorlib-help")).to_contain_text(words, timeout=60_000)
        cell.get_by_role("button", name="Solution").click()
        expect(cell.locator(".tutorlib-help")).not_to_contain_text("To start again")
        cell.locator(".cm-content").fill(cell.locator(".tutorlib-help pre").inner_text())
        page.keyboard.press("Control+Enter")
        expect(cell).to_contain_text(f"{first.name}: passed", timeout=60_000)

    with driver.serving(tmp_path, with_outputs=False) as open_lesson:  # the lesson was not saved
        page = open_lesson("contents")
        expect(page.get_by_text("You have passed 1 of")).to_be_visible(timeout=60_000)
        expect(page.locator(".jp-OutputArea table")).to_contain_text(f"✓ {first.name}")
        page.locator(".jp-OutputArea p", has_text="Next:").get_by_text(second.name).click()
        statement = page.locator(".jp-MarkdownCell strong", has_text=second.name)
        expect(statement).to_be_in_viewport(timeout=60_000)


def test_a_live_widget_follows_its_slider_and_an_edit_and_a_saved_one_is_a_picture(open_lesson):
    page = open_lesson("09_tiled_attention")
    cell = driver.show_cell(page, "attention_explorer")
    still = cell.locator(".jp-OutputArea img").first
    expect(still).to_have_js_property("naturalWidth", 760, timeout=60_000)

    assert driver.run_all(page) == []
    cell = driver.show_cell(page, "attention_explorer")
    walk = cell.locator(".widget-html img").first
    walk.wait_for()
    before = walk.screenshot()
    expect(cell).to_contain_text("1.05 GiB")

    cell.locator(".noUi-handle").first.press("ArrowRight")  # block_m: 64 to 128
    expect(cell).to_contain_text("560 MiB", timeout=60_000)
    assert walk.screenshot() != before
    expect(cell.locator(".tutorlib-still")).to_be_hidden()

    driver.edit_and_run(page, "def attention_kernel", "acc / total[:, None]", "acc")
    cell = driver.show_cell(page, "attention_explorer")
    cell.locator(".noUi-handle").first.press("ArrowLeft")
    expect(cell.locator(".tutorlib-panel")).to_contain_text("wrong values", timeout=60_000)

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    cell = driver.show_cell(open_lesson("09_tiled_attention"), "attention_explorer")
    expect(cell.get_by_text("Run this cell to get the controls")).to_be_visible(timeout=60_000)
    expect(cell.get_by_text("Error displaying widget")).to_be_hidden()
    expect(cell.locator(".tutorlib-still img").first).to_be_visible()
