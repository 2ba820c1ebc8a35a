import re
from html import unescape
from html.parser import HTMLParser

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


class _Controls(HTMLParser):
    def __init__(self):
        super().__init__()
        self.filled, self.templates, self.open = {}, 0, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.templates += tag == "template"
        if self.templates or (given.get("type") in ("checkbox", "radio") and "checked" not in given):
            return
        if tag == "input":
            self.filled[given["name"]] = given.get("value", "on" if "checked" in given else "")
        elif tag in ("select", "textarea"):
            self.open = tag, given["name"]
        elif tag == "option" and ("selected" in given or self.open[1] not in self.filled):
            self.filled[self.open[1]] = given["value"]

    def handle_data(self, text):
        if self.open and self.open[0] == "textarea":
            self.filled[self.open[1]] = re.sub(r"\r\n?", "\n", text.removeprefix("\n"))

    def handle_endtag(self, tag):
        self.templates -= tag == "template"
        self.open = None if tag in ("select", "textarea") else self.open


def untouched(markup):
    """What a browser would submit for these controls."""
    parser = _Controls()
    parser.feed(markup)
    return parser.filled
