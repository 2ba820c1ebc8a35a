"""Values at rest.

Whatever a step hands over is frozen into a *tree*: JSON-shaped data that nobody mutates, so runs, forks and
snapshots share it freely. Thawing a tree makes a fresh, ordinary value. The same pair is the storage codec, so a
step sees the same value in a live run as after a restart. docs/format.md lists the tags.
"""

from procnb.values.changes import Change, apply, changes, same, starts_with
from procnb.values.freeze import appended, freeze, refreeze
from procnb.values.paths import child_path, children, differences, walk
from procnb.values.pieces import encode_in_pieces, is_large
from procnb.values.thaw import Copies, thaw, unrestorable
from procnb.values.tree import MISSING, Document, Placeholder, Ref, Tree, encoder, loads, readable

__all__ = [
    "MISSING",
    "Change",
    "Copies",
    "Document",
    "Placeholder",
    "Ref",
    "Tree",
    "appended",
    "apply",
    "changes",
    "child_path",
    "children",
    "differences",
    "encode_in_pieces",
    "encoder",
    "freeze",
    "is_large",
    "loads",
    "readable",
    "refreeze",
    "same",
    "starts_with",
    "thaw",
    "unrestorable",
    "walk",
]
