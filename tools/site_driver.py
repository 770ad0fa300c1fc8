"""The built site, open from disk in Chromium, with no network."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from jupyter_driver import QUIET, find_chromium
from playwright.sync_api import Locator, Page, sync_playwright

PHONE, LAPTOP = 390, 1280  # widths in pixels


@contextmanager
def reading(width: int = LAPTOP, theme: Literal["light", "dark"] = "light") -> Iterator[Page]:
    """It ends by raising if a page had an error, lacked a file or asked the network for one."""
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": 844}, color_scheme=theme)
        page.set_default_timeout(60_000)
        page.route(re.compile("^http"), lambda route: route.abort())
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on(
            "requestfailed",
            lambda request: (
                None if "ABORTED" in str(request.failure) else faults.append(request.url)
            ),
        )
        yield page
    if faults:
        raise AssertionError(f"The site went wrong: {faults}")


def panels(page: Page) -> Iterator[Locator]:
    """Skip every guess, and scroll to each widget. Yields it once its states have arrived."""
    for skip in page.get_by_role("button", name="Skip").all():
        skip.click()
    for panel in page.locator(".panel").all():
        panel.scroll_into_view_if_needed()
        panel.and_(page.locator(".ready")).wait_for()
        yield panel


def controls(panel: Locator) -> list[Locator]:
    return panel.locator(".controls :is(input, select)").all()


def value_of(control: Locator) -> str:
    """As Python would print it."""
    if control.get_attribute("type") == "checkbox":
        return str(control.is_checked())
    return control.get_attribute("aria-valuetext") or control.input_value()


def move(control: Locator) -> None:
    """With the keyboard: one step on, or from the last option to the first."""
    before = value_of(control)
    keys = {"checkbox": "Space", "range": "ArrowRight", None: "ArrowDown"}
    control.press(keys[control.get_attribute("type")])
    if value_of(control) == before:
        control.press("Home")
