"""What Telegram would send and answer, for both of its frameworks."""

TOKEN = "1000:test"
ME = {"id": 1000, "is_bot": True, "first_name": "Bot", "username": "test_bot"}


def message(text, user=42, chat=None):
    chat = chat or user
    command = [{"type": "bot_command", "offset": 0, "length": len(text.split()[0])}] if text.startswith("/") else []
    return {
        "message_id": 1,
        "date": 1_700_000_000,
        "chat": {"id": chat, "type": "private" if chat > 0 else "group"},
        "from": {"id": user, "is_bot": False, "first_name": "User"},
        "text": text,
        "entities": command,
    }


def update(text, user=42, chat=None):
    return {"update_id": 1, "message": message(text, user, chat)}
