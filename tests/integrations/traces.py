"""What a memory holds, seen from outside."""


def in_files(path, text):
    return any(text.encode() in file.read_bytes() for file in path.parent.glob(path.name + "*"))


async def exported(namespace, folder):
    await namespace.export(folder / "export.jsonl")
    return (folder / "export.jsonl").read_text(encoding="utf-8")
