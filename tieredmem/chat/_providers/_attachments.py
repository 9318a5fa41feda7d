"""Tells an image, a sound or a file in a message, and estimates its tokens from its size."""

import binascii
import re
from base64 import urlsafe_b64decode
from typing import Any

from ._parts import Message, gemini_field

IMAGE_TOKENS = 1600  # about the most that a provider charges for an image at its default detail, or for a page

_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
    "input_audio": "audio",
}
_SOUND_TOKENS, _VIDEO_TOKENS = 32, 300  # a second, as Gemini counts. OpenAI counts fewer
# Bytes a second, at the low end of what is usual, so that the estimate errs high.
_VOICE_RATE, _MUSIC_RATE, _RAW_RATE, _VIDEO_RATE = 2000, 4000, 32_000, 50_000
_VOICE = re.compile("ogg|opus|webm|amr")
_RAW = re.compile("wav|pcm|l16|aiff")
_TEXT = re.compile(r"text/.*|.*(json|xml|yaml|javascript|csv)")
_PAGE = re.compile(rb"/Type\s*/Page\b")
_PAGE_BYTES = 20_000  # of a file whose pages cannot be counted
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*,")


def kind_of(part: Message) -> str | None:
    """Return "image", "audio" or "file", or None if the part is no attachment."""
    kind, source = part.get("type"), part.get("source")
    if kind is None and type(blob := gemini_field(part, "inline_data") or gemini_field(part, "file_data")) is dict:
        medium = str(gemini_field(blob, "mime_type")).partition("/")[0]
        return medium if medium in ("image", "audio") else "file"
    if type(kind) is not str or (type(source) is dict and source.get("type") in ("text", "content")):
        return None
    return _KINDS.get(kind)


def measure(part: Message) -> int | str:
    """Return an attachment's tokens, or its text if it is a text file. One that is only linked counts as an image."""
    if kind_of(part) == "image":
        return IMAGE_TOKENS
    media_type, data = _contents(part)
    if not data:
        return IMAGE_TOKENS
    if media_type.startswith("audio/"):
        return _SOUND_TOKENS * (len(data) // _sound_rate(media_type, data) + 1)
    if media_type.startswith("video/"):
        return _VIDEO_TOKENS * (len(data) // _VIDEO_RATE + 1)
    if _TEXT.fullmatch(media_type):
        return data.decode(errors="replace")
    return IMAGE_TOKENS * (len(_PAGE.findall(data)) or len(data) // _PAGE_BYTES + 1)


def _sound_rate(media_type: str, data: bytes) -> int:
    if data[:4] == b"RIFF" and data[8:16] == b"WAVEfmt ":
        return int.from_bytes(data[28:32], "little") or _RAW_RATE
    return _VOICE_RATE if _VOICE.search(media_type) else _RAW_RATE if _RAW.search(media_type) else _MUSIC_RATE


def _contents(part: Message) -> tuple[str, bytes]:
    holders = (gemini_field(part, "inline_data"), part.get("source"), part.get("file"), part.get("input_audio"), part)
    holder = next(each for each in holders if type(each) is dict)
    media_type = gemini_field(holder, "mime_type") or holder.get("media_type") or ""
    if "format" in holder:
        media_type = f"audio/{holder['format']}"
    data: Any = holder.get("data") or holder.get("file_data")
    if type(data) is str:
        if url := _DATA_URL.match(data):
            media_type, data = url[1], data[url.end() :]
        try:
            data = urlsafe_b64decode(data + "==")
        except (binascii.Error, ValueError):
            data = data.encode(errors="replace")
    return str(media_type).partition(";")[0].lower(), data if type(data) is bytes else b""
