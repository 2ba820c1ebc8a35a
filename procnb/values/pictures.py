"""Pictures of PIL and matplotlib objects. Neither library is imported unless the user has done so."""

from __future__ import annotations

import base64
import io
import sys
from typing import Any

LONGEST_SIDE = 1000  # pixels


def figure_of(value: Any) -> Any:
    """The matplotlib figure that it is or belongs to, or None."""
    artist = sys.modules.get("matplotlib.artist")
    figure = value.figure if artist and isinstance(value, artist.Artist) else None
    return figure and figure.figure


def png_of(value: Any) -> str | None:
    """In base64."""
    file, pil = io.BytesIO(), sys.modules.get("PIL.Image")
    try:
        if figure := figure_of(value):
            figure.savefig(file, format="png", dpi=min(100, LONGEST_SIDE / max(figure.get_size_inches())))
        elif pil and isinstance(value, pil.Image):
            small = value.convert("RGBA")
            small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            small.save(file, "PNG")
    except Exception:  # a picture is never worth a failed write
        return None
    return base64.b64encode(file.getvalue()).decode() or None
