"""A widget on a page: native controls above its first state. `static/panels.js` moves them."""

import json
import shutil
from html import escape
from pathlib import Path
from typing import Any

from pictures import FOLDER, seen_from


def _control(control: dict[str, str], options: list[str]) -> str:
    start = control["start"]
    if control["input"] == "checkbox":
        field = f'<input type="checkbox"{" checked" * (start == "True")}>'
    elif control["input"] == "select":
        items = (f"<option{' selected' * (o == start)}>{escape(o)}</option>" for o in options)
        field = f"<select>{''.join(items)}</select>"
    else:
        stops = f'min="0" max="{len(options) - 1}" value="{options.index(start)}"'
        field = f'<input type="range" {stops} aria-valuetext="{escape(start)}">'
        field += f'<b aria-hidden="true">{escape(start)}</b>'
    return f"<label><span>{escape(control['label'])}</span>{field}</label>"


def panel(drawn: Path, page: str, site: Path) -> str:
    """For the states in the file `drawn`, which it copies into the site."""
    states: dict[str, Any] = json.loads(drawn.read_text())
    name = f"{drawn.parent.name}-{drawn.stem}"
    not_pictures = shutil.ignore_patterns("*.json", "version")
    shutil.copytree(drawn.parent, site / FOLDER, ignore=not_pictures, dirs_exist_ok=True)
    # As a script, since a page that is opened from disk may fetch no data.
    (site / FOLDER / f"{name}.js").write_text(f"tutorlibStates({name!r}, {json.dumps(states)});")

    controls, node = [], states["tree"]
    for control in states["controls"]:
        controls.append(_control(control, node["options"]))
        node = node["branches"][node["options"].index(control["start"])]
    views = "".join(f"<div>{states['views'][place]}</div>" for place in node)
    more = '<p class="aside">The notebook has more settings.</p>' * states["is_partial"]
    return (
        f'<div class="panel" data-states="{name}">'
        f'<form class="controls" autocomplete="off">{"".join(controls)}</form>'
        f'<div class="views">{seen_from(page, views)}</div>{more}</div>'
    )
