"""Keeping API keys and passwords out of what is recorded or handed on."""

from procnb.masking.credentials import Credentials, is_credential, note_refused, with_masked_path, without_credentials
from procnb.masking.known_secrets import known
from procnb.masking.masker import Masker, masked
from procnb.masking.secret import Secret
from procnb.masking.secret_marks import Mark, marked_in, marks_in

__all__ = [
    "Credentials",
    "Mark",
    "Masker",
    "Secret",
    "is_credential",
    "known",
    "marked_in",
    "marks_in",
    "masked",
    "note_refused",
    "with_masked_path",
    "without_credentials",
]
