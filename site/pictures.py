"""A view's HTML for a web page: its pictures become files, and what is wide can scroll."""

import base64
import hashlib
import io
import re
from pathlib import Path

from PIL import Image

FOLDER = "_views"  # in the site
_INLINE = re.compile(r'<img src="data:image/(png|svg)[^,]*,([^"]+)" (alt="[^"]*")[^>]*>')


def _size(kind: str, data: bytes) -> str:
    """As attributes, so that the page does not jump when the picture arrives."""
    if kind == "svg":
        return str(re.findall(r'width="[\d.]+" height="[\d.]+"', data.decode())[0])
    return 'width="{}" height="{}"'.format(*Image.open(io.BytesIO(data)).size)


def for_a_page(html: str, folder: Path) -> str:
    """Its pictures go into `folder`, named by their content, and it points to them in `FOLDER`."""

    def as_a_file(found: re.Match[str]) -> str:
        kind, data, alt = found[1], base64.b64decode(found[2]), found[3]
        name = f"{hashlib.sha256(data).hexdigest()[:16]}.{kind}"
        (folder / name).write_bytes(data)
        return f'<div class="wide"><img src="{FOLDER}/{name}" {alt} {_size(kind, data)}></div>'

    folder.mkdir(parents=True, exist_ok=True)
    html = re.sub("<table.*?</table>", r'<div class="wide">\g<0></div>', html, flags=re.DOTALL)
    return _INLINE.sub(as_a_file, html)


def seen_from(page: str, html: str) -> str:
    """With addresses that are right for this page of the site."""
    return html.replace(f'src="{FOLDER}/', f'src="{"../" * page.count("/")}{FOLDER}/')
