"""The time from a key press on each widget's first slider to its new picture, in JupyterLab."""

import statistics
import sys
import tempfile
from pathlib import Path

import jupyter_driver as driver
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


if __name__ == "__main__":
    main()
