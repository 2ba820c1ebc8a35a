"""AWS signs a request's address and body, so one that was edited must be signed again, by whoever signed it."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any

_REMEMBERED = 512
_signers: dict[str, Any] = {}  # of the last few requests to Bedrock, by their Authorization


def hook(auth: Any) -> None:
    """boto3, litellm and the anthropic SDK all sign with `botocore.auth`."""
    original = auth.SigV4Auth.add_auth

    @functools.wraps(original)
    def add_auth(signer: Any, request: Any) -> None:
        original(signer, request)
        if "/bedrock" in (signature := request.headers.get("Authorization", "")):
            _signers[signature] = signer
            for old in list(_signers)[:-_REMEMBERED]:
                _signers.pop(old, None)

    auth.SigV4Auth.add_auth = add_auth


def signed_again(url: str, headers: dict[str, str], content: bytes) -> dict[str, str]:
    """The headers for an edited request."""
    signature = headers.get("authorization", "")
    if not signature.startswith("AWS4-"):
        return headers
    if signature not in _signers:
        raise ValueError(
            "This request was signed for AWS by something other than botocore, so procnb cannot change it. "
            "Change it in the code, or use a Bedrock API key."
        )
    names = re.findall(r"SignedHeaders=([^,]*)", signature)[0].split(";")
    covered = {name: headers[name] for name in names if name in headers}
    request = sys.modules["botocore.awsrequest"].AWSRequest("POST", url, covered, content)
    _signers[signature].add_auth(request)
    return headers | {name.lower(): value for name, value in request.headers.items()}
