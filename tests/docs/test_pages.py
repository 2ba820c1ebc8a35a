import re

import pytest

from tests.docs.pages import PAGES, README, examples
from tests.kernel.notebook import Notebook


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Notebook(tmp_path_factory.mktemp("kernel")) as notebook:
        yield notebook


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_in_order_in_a_kernel(kernel, page, tmp_path):
    kernel.run(f"import os, procnb\nfor live in procnb.runs(): live.stop()\nos.chdir({str(tmp_path)!r})")
    kernel.run("%reset -f\n__spec__ = None  # multiprocessing needs it")
    for example in examples(page):
        printed = kernel.run(example)
        assert bool(re.search("Traceback|Warning", printed)) == ("# a mistake" in example), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)", README.read_text(encoding="utf-8"))
    assert set(listed) == {page.name for page in PAGES[1:]}
