def move(panel, **values):
    """Set these controls, and return the text of all that the panel then shows."""
    for name, value in values.items():
        panel.controls[name].value = value
    return "\n".join(view.text for view in panel.views)
