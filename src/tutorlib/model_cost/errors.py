"""What `analyze` says when it cannot go on."""

import re


class CannotAnalyze(NotImplementedError):
    """The model does something that cannot be followed. The message says where, and a way round."""


class NeedsValues(CannotAnalyze):
    """The model does something that depends on the values in its tensors."""


def is_about_meta(error: Exception) -> bool:
    """Whether PyTorch blames the meta device, and does not merely print a tensor that is there."""
    signs = r"(?<!device=')(\b|_)meta\b|fake impl|not allocated yet|cannot access storage"
    return bool(re.search(signs, str(error), re.IGNORECASE))
