"""The display hook: the one import that points upwards, made only when something is shown."""

from __future__ import annotations

from typing import Any


class Displayable:
    """Shows its view when it is the last expression of a cell."""

    def _ipython_display_(self) -> None:
        from procnb.views.showing import show

        show(self)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from procnb.views.showing import bundle

        return bundle(self)
