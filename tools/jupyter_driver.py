"""A real JupyterLab on a copy of the notebooks, open in Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

from tutorlib.measure import journal

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PREFERENCES = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "docmanager-extension/plugin": {"autosave": False},
}


def find_chromium() -> str | None:
    names = "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def serving(folder: Path, *, with_outputs: bool = True) -> Iterator[Callable[[str], Page]]:
    """Runs `tutorlib lab`. Yields a function that opens a lesson and returns its page."""
    if with_outputs:
        shutil.copytree(NOTEBOOKS, folder / "notebooks")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home, token = f"http://127.0.0.1:{port}/lab", secrets.token_hex(16)
    homes = {f"JUPYTER_{kind}_DIR": str(folder / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "tutorlib", "lab", "notebooks"]
    command += ["--", "--no-browser", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"]
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    if os.geteuid() == 0:
        command.append("--allow-root")
    for plugin, choices in PREFERENCES.items():
        file = folder / f"CONFIG/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(choices))
    settings = os.environ | homes | {journal.MODE: "", journal.RECORDING: "H100"}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log)
    try:
        wait_for(port, folder / "server.log")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)

            page = browser.new_page(viewport={"width": 1300, "height": 1100})
            page.set_default_timeout(180_000)
            page.goto(f"{home}?token={token}&reset")
            page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
            yield partial(open_lesson, page)
    finally:
        server.terminate()
        server.wait(30)


def open_lesson(page: Page, name: str) -> Page:
    """Open a lesson on a new kernel, in place of the one that was open, which is not saved."""
    page.evaluate(
        """async (path) => {
            for (const widget of [...jupyterapp.shell.widgets('main')]) {
                await widget.sessionContext?.shutdown();
                widget.dispose();
            }
            await jupyterapp.commands.execute('docmanager:open', {path});
        }""",
        f"{name}.ipynb",
    )
    page.wait_for_function(
        "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"
        "?.connectionStatus === 'connected'"
    )
    return page


def wait_for(port: int, log: Path) -> None:
    for _ in range(240):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.25)
    raise TimeoutError(f"JupyterLab did not start:\n{log.read_text()}")


def show_cell(page: Page, containing: str) -> Locator:
    """Scroll to the code cell that holds this text: JupyterLab draws only cells that are near."""
    page.evaluate(
        """async (text) => {
            const notebook = jupyterapp.shell.currentWidget.content;
            const index = notebook.widgets.findIndex(
                ({model}) => model.type === 'code' && model.sharedModel.source.includes(text));
            notebook.activeCellIndex = index;
            await notebook.scrollToItem(index, 'start');
        }""",
        containing,
    )
    return page.locator(".jp-CodeCell.jp-mod-active")


def run_all(page: Page) -> list[str]:
    """Run every cell, wait for the last, and return the errors."""
    errors: list[str] = page.evaluate(
        """async () => {
            await jupyterapp.commands.execute('notebook:clear-all-cell-outputs');
            await jupyterapp.commands.execute('notebook:run-all-cells');
            const cells = jupyterapp.shell.currentWidget.content.model.toJSON().cells;
            return cells.flatMap((cell) => cell.outputs ?? [])
                .filter((output) => output.output_type === 'error').map((error) => error.evalue);
        }"""
    )
    return errors


def edit_and_run(page: Page, containing: str, old: str, new: str) -> None:
    """Change the code cell that holds this text, and run that cell alone."""
    show_cell(page, containing)
    page.evaluate(
        """async ([old, fresh]) => {
            const cell = jupyterapp.shell.currentWidget.content.activeCell.model.sharedModel;
            cell.setSource(cell.getSource().replace(old, fresh));
            await jupyterapp.commands.execute('notebook:run-cell');
        }""",
        [old, new],
    )


def widget_cells(page: Page) -> Iterator[tuple[str, Locator]]:
    """Scroll to each cell that shows a widget. Yields its call, and the widget once it is drawn."""
    sources: list[str] = page.evaluate(
        """() => jupyterapp.shell.currentWidget.content.model.toJSON().cells
            .filter((cell) => JSON.stringify(cell.outputs ?? []).includes('widget-view+json'))
            .map((cell) => cell.source)"""
    )
    for source in (each for each in sources if "widgets." in each):  # not a verdict's buttons
        widget = show_cell(page, source).locator(".jp-OutputArea .widget-vbox").first
        widget.locator(".widget-html img, .widget-html table").first.wait_for()
        yield source[source.rindex("widgets.") :].split("(")[0], widget


def wait_until_idle(page: Page) -> None:
    """The kernel answers in order, so when this comes back, it has handled all that went before."""
    page.evaluate(
        """() => jupyterapp.shell.currentWidget.sessionContext.session.kernel
            .requestExecute({code: '', silent: true}).done.then(() => null)"""
    )


def nudge(handle: Locator) -> str:
    """Move a slider one step, to the right if there is room. Returns the key that undoes it."""
    at_the_end = handle.get_attribute("aria-valuenow") == handle.get_attribute("aria-valuemax")
    keys = ("ArrowLeft", "ArrowRight") if at_the_end else ("ArrowRight", "ArrowLeft")
    handle.press(keys[0])
    return keys[1]


def drawn(widget: Locator) -> list[str]:
    """All that a widget shows below its controls."""
    return [part.inner_html() for part in widget.locator(".widget-vbox > *").all()]
