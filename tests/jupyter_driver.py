"""A real JupyterLab on a copy of the notebooks, open in Chromium."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tutorlib.measure import journal

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def find_chromium():
    names = "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def serving(folder):
    """Yields a function that opens a lesson and returns its page."""
    shutil.copytree(NOTEBOOKS, folder / "notebooks")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home, token = f"http://127.0.0.1:{port}/lab", secrets.token_hex(16)
    homes = {f"JUPYTER_{kind}_DIR": str(folder / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"]
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--allow-root"] * (os.geteuid() == 0)
    quiet = folder / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    quiet.mkdir(parents=True)
    (quiet / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    settings = os.environ | homes | {journal.MODE: "", journal.RECORDING: "H100"}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log)
    try:
        wait_for(port, folder / "server.log")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)

            def open_lesson(name):
                page = browser.new_page(viewport={"width": 1300, "height": 1100})
                page.set_default_timeout(180_000)
                page.goto(f"{home}/tree/notebooks/{name}.ipynb?token={token}&reset")
                page.wait_for_function(
                    "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
                    "?.connectionStatus === 'connected'"
                )
                return page

            yield open_lesson
    finally:
        server.terminate()
        server.wait(30)


def wait_for(port, log):
    for _ in range(240):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.25)
    raise TimeoutError(f"JupyterLab did not start:\n{log.read_text()}")


def show_cell(page, containing):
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


def run_all(page):
    """Run every cell, wait for the last, and return the errors."""
    return page.evaluate(
        """async () => {
            await jupyterapp.commands.execute('notebook:clear-all-cell-outputs');
            await jupyterapp.commands.execute('notebook:run-all-cells');
            const cells = jupyterapp.shell.currentWidget.content.model.toJSON().cells;
            return cells.flatMap((cell) => cell.outputs ?? [])
                .filter((output) => output.output_type === 'error').map((error) => error.evalue);
        }"""
    )
