import lzma

import pytest

from bench import traces


@pytest.mark.parametrize("data", [b"1\nb c\n1\n", b"1\nb c\n1", b"\xef\xbb\xbf1\r\n\r\n b c \r\n\t\r\n1\r\n\r\n"])
@pytest.mark.parametrize(("name", "pack"), [("t.txt", bytes), ("t.txt.xz", lzma.compress)])
def test_an_untidy_file_reads_like_a_clean_one(tmp_path, data, name, pack):
    (tmp_path / name).write_bytes(pack(data))
    assert traces.read(tmp_path / name) == ["1", "b c", "1"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.txt", None, "cannot read"),
        ("t.txt", b"", "is empty"),
        ("t.txt", b"\xef\xbb\xbf\r\n \n", "is empty"),
        ("t.txt", b"\xff\xfe1\x00", "not UTF-8"),
        ("t.xz", lzma.compress(b""), "is empty"),
        ("t.xz", b"plain text, in spite of its name\n", "xz file"),
        ("t.xz", lzma.compress(b"1\n" * 100)[:-20], "xz file"),
    ],
    ids=["missing", "empty", "blank", "utf-16", "empty xz", "not xz", "cut short"],
)
def test_an_unusable_file_is_named_with_the_reason(tmp_path, name, data, message):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(traces.TraceError, match=message) as caught:
        traces.read(tmp_path / name)
    assert name in str(caught.value)


def test_a_folder_gives_its_traces_by_name(tmp_path):
    (tmp_path / "index.json").touch()
    with pytest.raises(traces.TraceError, match=r"no \.txt or \.xz"):
        traces.find(tmp_path)
    for name in ("b.txt.xz", "a.txt"):
        (tmp_path / name).touch()
    assert traces.find(tmp_path) == {"a": tmp_path / "a.txt", "b": tmp_path / "b.txt.xz"}
