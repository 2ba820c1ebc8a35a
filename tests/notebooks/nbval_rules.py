"""A pytest plugin: nbval compares a view's text, and leaves out its picture, whose layout varies with Graphviz."""


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml")
