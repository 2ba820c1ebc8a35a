"""The hooks through which model clients are seen. procnb imports no client, and hooks each when the user does."""

from __future__ import annotations

import functools
import importlib
import sys

import wrapt

from procnb.runtime.calls.models import aiohttp_hook, botocore_hook, httpx_hook, requests_hook, signing

_HOOKS = {
    "httpx": httpx_hook.hook,
    "httpx2": httpx_hook.hook,
    "aiohttp": aiohttp_hook.hook,
    "requests.adapters": requests_hook.hook,
    "botocore.httpsession": botocore_hook.hook,
    "botocore.auth": signing.hook,
}


@functools.cache
def install() -> None:
    """Outside a step, a hook only passes a request on."""
    for name, hook in _HOOKS.items():
        if sys.modules.get(name):
            importlib.import_module(name)  # it waits for another thread that is importing it
        if sys.modules.get(name, name):  # None blocks the import
            wrapt.register_post_import_hook(hook, name)
