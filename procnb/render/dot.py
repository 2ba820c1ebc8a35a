"""A diagram as a `graphviz.Digraph`: for users to render or restyle, and for the views to lay out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import graphviz

from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import Shape
from procnb.render.diagram import Arrow, Box, Diagram, diagram
from procnb.render.marks import marks_of
from procnb.render.markup import join

# Line and fill, for where no style sheet applies.
COLOURS = {
    "waiting": ("#9aa3ad", "#ffffff"),
    "running": ("#2f7de1", "#e6f0fc"),
    "paused": ("#c98200", "#fdf3dc"),
    "done": ("#23935a", "#e6f5ec"),
    "failed": ("#d9434a", "#fce9ea"),
}
PILLS = {"entry": "▶", "external": "⇥", "errors": "✕", "unknown": "?", "unbound": "⊘"}
Attributes = dict[str, Any]


def assemble(
    drawing: Diagram,
    graph: graphviz.Digraph,
    box: Callable[[Box], Attributes],
    arrow: Callable[[Arrow], Attributes],
    cluster: Attributes,
) -> graphviz.Digraph:
    """Fill a graph. Nodes go by made-up ids, since a ':' in a name would read as a port."""
    by_home: dict[str, list[Box]] = {}
    for one in drawing.boxes:
        # A sub-process's own box sits in its cluster, but opens that cluster from its parent's.
        by_home.setdefault(one.path.rpartition("/")[0] if one.kind == "process" else one.inside, []).append(one)

    def fill(target: graphviz.Digraph, home: str) -> None:
        for one in by_home.get(home, ()):
            if one.kind != "process":
                target.node(one.id, **box(one))
                continue
            with target.subgraph(name=f"cluster_{one.id}", graph_attr=cluster) as inner:
                inner.node(one.id, **box(one))
                fill(inner, one.path)

    fill(graph, "")
    for edge in drawing.arrows:
        graph.edge(edge.tail, edge.head if edge.slot is None else f"{edge.head}:s{edge.slot}:w", **arrow(edge))
    return graph


def digraph(shape: Shape, state: RunState | None = None) -> graphviz.Digraph:
    """With a run's state, each step shows how far it is."""
    marks = marks_of(state) if state else {}

    def box(one: Box) -> Attributes:
        line, fill = COLOURS["failed" if one.faults else marks[one.path].state if one.path in marks else "waiting"]
        if one.kind in PILLS:
            style = "rounded" if one.kind == "entry" else "rounded,dashed"
            return {"label": f"<{PILLS[one.kind]} {_text(one.label)}>", "style": style, "color": line, "height": "0.3"}
        note = one.warning if one.faults else marks[one.path].text if one.path in marks else one.tags
        rows = [f"<TD><B>{_text(one.label)}</B></TD>", *([f"<TD>{note}</TD>"] if note else [])]
        rows += [f'<TD ALIGN="LEFT" PORT="s{i}">• {_text(label)}</TD>' for i, (_, label) in enumerate(one.slots)]
        table = "".join(f"<TR>{row}</TR>" for row in rows)
        label = f'<<TABLE BORDER="0" CELLSPACING="0">{table}</TABLE>>'
        return {"label": label, "style": "rounded,filled", "color": line, "fillcolor": fill}

    def arrow(one: Arrow) -> Attributes:
        look = {"style": "dashed", "color": COLOURS["failed"][0]} if one.error else {}
        return look | ({"label": f"<{_text(one.label)}>"} if one.label else {})

    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph("flow", graph_attr={"rankdir": "LR"}, node_attr=font | {"shape": "box"}, edge_attr=font)
    drawing = diagram(shape, state.edges if state else ())
    return assemble(drawing, graph, box, arrow, {"style": "rounded", "color": COLOURS["waiting"][0]})


def _text(text: str) -> str:
    """For an HTML-like label, in which Graphviz still reads backslash escapes such as `\\N`."""
    return join(text).replace("\\", "\\\\").replace("&#x27;", "&#39;")
