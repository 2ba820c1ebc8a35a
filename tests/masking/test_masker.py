import base64
import html
import json
import os
from urllib.parse import quote, quote_plus

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from procnb.masking import Masker, masked
from procnb.masking import known_secrets as module
from procnb.masking.secret import Secret
from procnb.values import freeze, thaw

ODD = "Zq7x/p@ss \"w'rd\\é😀+&Tail9"
KEY = "sk-proj-A1b2C3d4E5f6G7h8I9j0"
SPELLINGS = [
    str,
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe="")),
    lambda text: httpx.URL("http://localhost", params={"q": text}).query.decode()[2:],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: quote(json.dumps(text)[1:-1]),
    lambda text: repr(text)[1:-1],
    lambda text: ascii(text)[1:-1],
    lambda text: repr(text.encode())[2:-1],
    lambda text: repr(json.dumps(text)[1:-1])[1:-1],
    html.escape,
]


@settings(max_examples=25)
@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=8) | st.just(ODD))
def test_a_secret_is_masked_however_it_is_spelled(middle):
    masker = Masker([Secret(value := f"Head{middle}Tail", "MY_KEY")])
    assert {masker.text(f"< {spell(value)} >") for spell in SPELLINGS} == {"< [masked MY_KEY] >"}


@pytest.mark.parametrize(
    ("name", "value", "password"),
    [
        ("DATABASE_URL", "postgresql://app:Tr0ub4dor%2F3@db:5432/shop", "Tr0ub4dor/3"),
        ("DATABASE_URL", "postgresql://app:Tr0u#b4@dor@db/shop", "Tr0u#b4@dor"),
        ("REDIS_URL", "redis://:correcthorse@cache", "correcthorse"),
        ("DSN", "host=db password=Tr0ub4dor3 user=app", "Tr0ub4dor3"),
        ("PGPASSWORD", "correcthorse", "correcthorse"),
    ],
)
def test_a_password_in_the_environment_is_masked_on_its_own(monkeypatch, name, value, password):
    monkeypatch.setenv(name, value)
    assert masked(f"Refused {password}.") == f"Refused [masked {name}]."
    assert password[:4] not in masked(value)


def test_the_password_and_the_key_of_any_url_are_masked(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgresql://postgres:postgres@db/shop")
    assert masked(os.environ["DATABASE_URL"]) == "postgresql://postgres:[masked password]@db/shop"
    assert (
        once := masked("for url 'http://h/a?q=1&api_key=Abc12345'")
    ) == "for url 'http://h/a?q=1&api_key=[masked key]'"
    assert masked(once) == once
    assert masked(json.dumps(f"a\n{KEY}") + quote(f" {KEY}")) == '"a\\n[masked key]"%20[masked key]'


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8080/users/@ada?to=ada@example.com",
        'f"postgresql://{user}:{password}@{host}/?key={api_key}"',
        "http://localhost/?key=created_at&page_token=Abc12345678",
        "a risk-Assessment-of-2024-in-full",
        base64.b64encode(bytes(range(256)) + bytes(8)).decode(),
    ],
    ids=["port", "template", "options", "words", "bytes"],  # pytest puts a test's id in the environment
)
def test_what_only_resembles_a_secret_stays(text):
    assert masked(text) == text


@pytest.mark.parametrize("secret", [ODD, KEY])
@pytest.mark.parametrize(
    "make",
    [
        lambda text: f"x {text} y".encode(),
        lambda text: bytearray(json.dumps(text).encode()),
        lambda text: np.array(["plain", text, " and more"]),
        lambda text: np.array([text], dtype=">U40"),
        lambda text: np.array([b"plain", text.encode()]),
        lambda text: np.array([(1, text)], dtype=[("n", "i1"), ("text", "U40")]),
        lambda text: f"\ud800 {text}",
    ],
)
def test_bytes_and_arrays_are_masked_and_still_load(monkeypatch, make, secret):
    monkeypatch.setenv("SHOP_PASSWORD", ODD)
    loaded = thaw(Masker().tree(freeze(value := make(secret))))
    assert (type(loaded), np.shape(loaded)) == (type(value), np.shape(value))
    assert ("[masked]" in repr(loaded), "Tail9" in repr(loaded), "A1b2" in repr(loaded)) == (True, False, False)


def test_dark_pixels_are_not_taken_for_a_url():
    pixels = np.random.default_rng(0).integers(45, 70, (600, 600, 3), dtype="uint8")
    assert np.array_equal(thaw(Masker().tree(freeze(pixels))), pixels)


def test_two_secrets_stay_two_keys_of_a_dict():
    assert Masker().tree({KEY: 1, f"{KEY}2": 2}) == {"[masked key]": 1, "[masked key 2]": 2}


def test_the_environment_is_read_again_only_when_it_has_changed(monkeypatch):
    read, original = [], module._secrets_in
    monkeypatch.setattr(module, "_secrets_in", lambda name, value: read.append(name) or original(name, value))
    monkeypatch.setenv("SHOP_PASSWORD", "first-password")
    assert [masked("first-password") for _ in range(3)] == ["[masked SHOP_PASSWORD]"] * 3
    assert read.count("SHOP_PASSWORD") == 1
    monkeypatch.setenv("SHOP_PASSWORD", "second-password")
    assert masked("first-password second-password").count("[masked SHOP_PASSWORD") == 2
