"""Values at rest.

Whatever a step hands over is frozen into a *tree*: JSON-shaped data that nobody mutates, so runs, forks and
snapshots share it freely. Thawing a tree makes a fresh, ordinary value. The same pair is the storage codec, so a
step sees the same value in a live run as after a restart. docs/format.md lists the tags.
"""

from procnb.values.changes import Change, apply, changes, same, starts_with
from procnb.values.digests import digest
from procnb.values.freeze import appended, freeze, refreeze
from procnb.values.merging import Clash, merged
from procnb.values.objects import Ref, attributes
from procnb.values.paths import child_path, children, differences, walk
from procnb.values.stamps import without_stamps
from procnb.values.thaw import Copies, thaw, thaw_for_step, unrestorable
from procnb.values.tree import MISSING, Document, NotData, Placeholder, Tree, encoder, loads, readable, tree_of
