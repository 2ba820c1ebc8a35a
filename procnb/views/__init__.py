"""Widgets for a `Process`, `Run`, `Thread` or `Timeline`. They compose in any ipywidgets layout.

All the views of one object share one selection.
"""

from procnb.views.widgets import BranchExplorer, Controls, Dashboard, GraphView, HistoryTable, Inspector, Selection

__all__ = ["BranchExplorer", "Controls", "Dashboard", "GraphView", "HistoryTable", "Inspector", "Selection"]
