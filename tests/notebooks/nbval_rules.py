"""A pytest plugin: nbval compares a view's text, and leaves out its picture, whose layout varies with Graphviz."""

import nbval.kernel


class Manager(nbval.kernel.KernelManager):
    """On Unix sockets, as tests/kernel/notebook.py explains. A kernel that dies gets to say why."""

    def start_kernel(self, **options):
        self.transport = "ipc"
        super().start_kernel(**options | {"stderr": None})


nbval.kernel.KernelManager = Manager


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml")
