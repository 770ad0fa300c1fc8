import os

import pytest

pytest.importorskip("playwright")

from jupyter_driver import find_chromium, run_all, serving, show_cell
from playwright.sync_api import expect


@pytest.mark.browser
@pytest.mark.skipif(not find_chromium() and not os.environ.get("CI"), reason="needs Chromium")
def test_a_tile_slider_changes_the_picture_in_lesson_09(tmp_path):
    with serving(tmp_path) as open_lesson:
        page = open_lesson("09_tiled_attention")
        cell = show_cell(page, "attention_explorer")
        still = cell.locator(".jp-OutputArea img").first
        expect(still).to_have_js_property("naturalWidth", 760, timeout=60_000)

        assert run_all(page) == []
        cell = show_cell(page, "attention_explorer")
        walk = cell.locator(".widget-html img").first
        walk.wait_for()
        before = walk.screenshot()
        expect(cell).to_contain_text("1.05 GiB")

        cell.locator(".noUi-handle").first.press("ArrowRight")  # block_m: 64 to 128
        expect(cell).to_contain_text("560 MiB", timeout=60_000)
        assert walk.screenshot() != before
