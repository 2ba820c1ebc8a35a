import os

import openai
import pytest

from tests.calls.server import counting_server

KEY = "very-private-credential"
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing litellm would fetch its prices


@pytest.fixture
def server():
    with counting_server() as server:
        yield server


def said(reply):
    return reply.choices[0].message.content


def asker(url, client=openai.OpenAI, **options):
    create = client(base_url=f"{url}/v1", api_key=KEY, **{"max_retries": 0} | options).chat.completions.create

    def request(text, **more):
        return create(model="gpt-4o-mini", messages=[{"role": "user", "content": text}], **more)

    return request


@pytest.fixture
def model(server):
    request = asker(server.url)
    return lambda text: said(request(text))
