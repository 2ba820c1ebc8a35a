"""Keeping API keys and passwords out of what is recorded or handed on."""

from procnb.masking.credentials import Credentials, is_credential
from procnb.masking.masker import Masker, masked

__all__ = ["Credentials", "Masker", "is_credential", "masked"]
