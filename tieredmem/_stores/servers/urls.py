"""A server's URL: the options that are ours, the rest for its driver, and a name that is safe to show."""

import re
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

_TRUTH = {"1": True, "true": True, "0": False, "false": False}
_LOGIN = ("user", "username", "password", "sentinel_password")


class ServerURL:
    """Errors quote no part of it, since a misplaced password can be anywhere."""

    def __init__(self, url: str) -> None:
        self.given = url
        try:
            parts = urlsplit(url)
            self._options = dict(parse_qsl(parts.query, keep_blank_values=True))
        except ValueError:
            raise ValueError("the store's URL is malformed") from None
        login, _, self.hosts = parts.netloc.rpartition("@")
        stray = "@" in parts.path + "".join(value for name, value in self._options.items() if name not in _LOGIN)
        stray |= any("@" in name for name in self._options)
        if "password=" in unquote(parts.path).lower() or "%3a" in login.partition(":")[0].lower():
            raise ValueError("the store's URL has a password out of place; write user:password@host, or ?password=")
        if stray or "#" in url or not re.fullmatch(r"(?:(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?(?:,|$))+", self.hosts):
            raise ValueError("the store's URL is malformed; percent-encode any of / ? # @ in its password")
        self.scheme = parts.scheme.replace("valkey", "redis")
        self.login, self.path = login, parts.path
        passwords = (login.partition(":")[2], *(value for name, value in self._options.items() if "password" in name))
        self._secrets = sorted({*passwords, *map(unquote, passwords)} - {""}, key=len, reverse=True)
        self.prefix = self._options.pop("prefix", "tieredmem")
        if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,60}", self.prefix):
            raise ValueError("prefix must be up to 60 letters, digits or any of _ . : -")
        self.name = f"{parts.scheme}://{self.hosts}{parts.path} (prefix {self.prefix})"
        self.timeout = self.number("timeout", self.number("socket_timeout", 10, 0.01, 3600), 0.01, 3600)
        self.connect_timeout = self.timeout
        for name in ("socket_connect_timeout", "connect_timeout"):  # redis-py's name, and libpq's, where 0 is no limit
            self.connect_timeout = self.number(name, self.connect_timeout, 0, 3600) or self.timeout
        self.replicas = int(self.number("replicas", 0, 0, 100))
        self.pool_size = int(self.number("pool_size", 5, 1, 1000))
        self.allow_data_loss = self.flag("allow_data_loss")

    def flag(self, name: str) -> bool:
        if (value := self._options.pop(name, "0").lower()) not in _TRUTH:
            raise ValueError(f"{name} must be 1 or 0")
        return _TRUTH[value]

    def number(self, name: str, default: float, least: float, most: float) -> float:
        text = self._options.pop(name, str(default))
        if not (re.fullmatch(r"\d+(\.\d+)?", text) and least <= float(text) <= most):
            raise ValueError(f"{name} must be a number from {least:g} to {most:g}")
        return float(text)

    def text(self, name: str) -> str | None:
        return self._options.pop(name, None)

    def restore(self, **options: str | None) -> None:
        """Put these options back in the URL for the driver, leaving out those that are not set."""
        self._options |= {name: value for name, value in options.items() if value}

    def for_driver(self, scheme: str, hosts: str | None = None, path: str | None = None) -> str:
        """Return the URL to give the driver, without the options that have been taken."""
        netloc = (f"{self.login}@" if self.login else "") + (self.hosts if hosts is None else hosts)
        query = f"?{urlencode(self._options)}" if self._options else ""
        return f"{scheme}://{netloc}{self.path if path is None else path}{query}"

    def hide(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text
