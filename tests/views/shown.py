import re
from html import unescape

from procnb import Pause, Process


def review():
    flow = Process("review")

    @flow.step(on="start")
    def draft(topic, ctx):
        ctx["messages"] = [{"role": "user", "content": topic}]
        return f"A note on {topic}"

    @flow.step(on=draft)
    def approve(text):
        return Pause("Publish this?", data=text, expects=bool)

    return flow


def html(view):
    """A view's static form, without its styles."""
    return view._repr_mimebundle_()[0]["text/html"].partition("</style>")[2]


def words(markup):
    return " ".join(unescape(re.sub("<[^>]*>", " ", markup)).split())
