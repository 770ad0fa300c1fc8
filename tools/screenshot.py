"""`screenshot.py FILE`: the README's picture of lesson 09's tile explorer, in JupyterLab."""

import sys
import tempfile
from pathlib import Path

import jupyter_driver as driver


def main(file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, driver.serving(Path(folder)) as open_lesson:
        page = open_lesson("09_tiled_attention")
        page.set_viewport_size({"width": 1300, "height": 1500})
        if errors := driver.run_all(page):
            sys.exit(errors[0])
        _, widget = next(driver.widget_cells(page))
        page.wait_for_timeout(1000)  # for the scrolling to end
        top, table = widget.bounding_box(), widget.locator("table").bounding_box()
        assert top and table
        height = table["y"] + table["height"] + 26 - top["y"]  # down to the table's footnote
        page.screenshot(
            path=file, clip={"x": top["x"], "y": top["y"], "width": 830, "height": height}
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
