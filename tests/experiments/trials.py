import httpx

from procnb import Process
from procnb.timeline import access

ONE_CALL = 0.00045  # dollars


def only(function, **options):
    return Process("f").add_step("step", function, **options).on_event("start", "step")


def tried(flow, cases, **options):
    return flow.experiment(cases, progress=False, **options).wait(30)


def post(url, text="q"):
    """With no client library, which a new process would be slow to load."""
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
    return httpx.post(f"{url}/v1/chat/completions", json=request, timeout=60, trust_env=False).is_success


def asking_twice(url):
    return only(lambda n: post(url, f"first {n}") and post(url, f"second {n}"))


def stored(timeline):
    """It changes with every write."""
    timeline.flush()
    return access.queue_of(timeline).store.heads()
