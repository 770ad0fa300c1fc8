"""The time from a key press on a widget to its new picture: in JupyterLab, and on the site."""

import statistics
import sys
import tempfile
from pathlib import Path

import jupyter_driver as driver
import site_driver
from playwright.sync_api import Locator

from tutorlib.course import runner
from tutorlib.measure.device import cpu_name

_PRESSES = 8
# Timed inside the page, so that the driver's own round trips do not count.
_WATCH = """(widget) => {
    window.watcher?.disconnect();
    widget.addEventListener('keydown', () => { window.pressed = performance.now(); }, true);
    window.watcher = new MutationObserver(() => { window.changed = performance.now(); });
    const pictures = widget.querySelector('.widget-vbox');
    window.watcher.observe(pictures, {childList: true, subtree: true});
}"""
_WATCH_THE_SITE = """(panel) => {
    window.moves = [];
    panel.addEventListener('keydown', (event) => { window.pressed = event.timeStamp; }, true);
    panel.addEventListener('input', () => window.moves.push(
        Promise.all([...panel.querySelectorAll('img')].map((image) => image.decode()))
            .then(() => new Promise(requestAnimationFrame))
            .then(() => performance.now() - window.pressed)));
}"""
_SITE = Path(__file__).parents[1] / "build/site"


def latencies(widget: Locator) -> list[float]:
    """Milliseconds until the last change, for a slider that goes back and forth by one step."""
    handle, page, found = widget.locator(".noUi-handle").first, widget.page, []
    widget.evaluate(_WATCH)
    for press in range(_PRESSES):
        if press % 2 == 0:
            undo = driver.nudge(handle)
        else:
            handle.press(undo)
        page.wait_for_function("window.changed > window.pressed")
        driver.wait_until_idle(page)
        page.wait_for_timeout(100)
        found.append(float(page.evaluate("window.changed - window.pressed")))
    return found


def time_the_site() -> None:
    """Every control of every widget, from the key press to the frame that has the new pictures."""
    found = []
    with site_driver.reading() as page:
        for path in runner.lessons(driver.NOTEBOOKS):
            page.goto((_SITE / "notebooks" / f"{path.stem}.html").as_uri())
            for panel in site_driver.panels(page):
                panel.evaluate(_WATCH_THE_SITE)
                for control in site_driver.controls(panel) * 2:
                    page.wait_for_timeout(200)
                    site_driver.move(control)
                    found += page.evaluate("Promise.all(window.moves.splice(0))")
    middle, slowest = statistics.median(found), max(found)
    print(f"the site, {len(found)} moves: median {middle:.0f} ms, slowest {slowest:.0f} ms")


def main() -> None:
    if not driver.find_chromium():
        sys.exit("This benchmark needs Chromium.")
    print(f"{cpu_name()}, {runner.cores()} cores\n{'':32}first move  later moves, median")
    with tempfile.TemporaryDirectory() as folder, driver.serving(Path(folder)) as open_lesson:
        for path in runner.lessons(driver.NOTEBOOKS):
            page = open_lesson(path.stem)
            if errors := driver.run_all(page):
                sys.exit(f"{path.name} stopped: {errors[0]}")
            for name, widget in driver.widget_cells(page):
                first, *later = latencies(widget)
                label = f"{path.stem[:2]} {name.removeprefix('widgets.')}"
                print(f"{label:32}{first:7.0f} ms{statistics.median(later):9.0f} ms", flush=True)
    time_the_site()


if __name__ == "__main__":
    main()
