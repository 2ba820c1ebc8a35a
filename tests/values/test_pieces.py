import pytest
from hypothesis import given
from hypothesis import strategies as st

from procnb.values import encode_in_pieces, encoder, freeze, pieces
from tests.values.samples import values


@given(st.lists(values, max_size=6), st.integers(1, 8), st.integers(1, 3))
def test_the_pieces_make_the_same_text(value, piece, width):
    tree = freeze(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE", piece)
        patch.setattr(pieces, "_WIDTH", width)
        patch.setattr(pieces, "_CHARACTERS", width)
        assert encode_in_pieces(tree, encoder()) == encoder()(tree)


@pytest.mark.parametrize(
    "tree",
    [
        list(range(100_000)),
        {f'"{n}': {"n": [n]} for n in range(30_000)},
        {"only": [{"key": list(range(100_000))}]},
        ["x" * 20_000] * 200,
        {"text": '潮"\\\n🌊' * 1_000_000},
    ],
    ids=["list", "dict", "single keys", "texts", "one text"],
)
def test_no_piece_is_large(tree):
    sizes = []

    def encode(part):
        sizes.append(len(text := encoder()(part)))
        return text

    whole = encode_in_pieces(tree, encode)
    assert whole == encoder()(tree)
    assert max(sizes) < len(whole) / 5


def test_a_large_part_at_the_greatest_depth():
    value = list(range(10_000))
    for _ in range(98):
        value = {1: value, 2: None}
    tree = freeze(value)
    assert encode_in_pieces(tree, encoder()) == encoder()(tree)
