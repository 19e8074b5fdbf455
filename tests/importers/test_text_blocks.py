"""Text is the same whatever the blocks in which it is read."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tracekit.importers.text import split_chunks


@given(st.text("a\né€\r", max_size=40), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.integers(1, 7))
def test_line_ends_and_characters_may_lie_across_blocks(text, encoding, size):
    content = f"{text}a\n".encode(encoding)
    blocks = (content[at : at + size] for at in range(0, len(content), size))
    read = b"".join(chunk.data for chunk in split_chunks(Path("log"), blocks))
    assert read.decode() == f"{text}a\n".replace("\r\n", "\n").replace("\r", "\n")
