from xml.etree import ElementTree

import pytest

from tutorlib import views


def test_labels_are_shown_as_text():
    assert "<b>x" not in views.table({"<b>x": {"<b>x": "<b>x"}}, "<b>x").html
    ElementTree.fromstring(views.round_trips([("a < b", ["&"], "c")], "<").images["image/svg+xml"])


def test_a_listing_can_be_a_piece_and_can_be_folded():
    text = "def f(x):\n    y = x\n    z = y\n    return z\n"
    assert "```python\ny = x\nz = y\n```" in views.source(text, start="y = x", stop="return").data
    assert views.source(text, folded="a < b").data.startswith("<details><summary>a &lt; b<")
    with pytest.raises(ValueError, match="No line of that source has 'w ='"):
        views.source(text, start="w =")


def test_the_picture_of_pages_names_only_those_in_use():
    picture = views.pages([[3, 0, 2], [1, -1, -1]], [17, 16], 16).images["image/svg+xml"]
    places = {t.text: float(t.get("x")) for t in ElementTree.fromstring(picture) if t.text}
    assert places["A1"] < places["B0"] < places["A0"] and not {"A2", "B1"} & places.keys()


def test_the_picture_of_rounding_counts_the_values_that_are_left():
    picture = views.rounding({"mine": ([-1.2, 0.1, 0.3], [-1, -0.0, 0.0])}).images["image/svg+xml"]
    assert "mine: 3 weights on 2 values" in picture
