"""The one redactor. Everything that is sent to an agent, logged or stored passes through it."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from tollhouse_adapters import jsonio

MASK = "[redacted]"
MIN_LENGTH = 8  # Shorter values would mask ordinary words.

_TOKEN_FORMATS = "|".join(
    (
        r"th[a-z]{1,2}_[A-Za-z0-9_-]{43}",
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}",
        r"sk-(?:ant-|proj-)[\w-]{16,}|\bsk-[A-Za-z0-9]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
        r"xox[abeprs]-[A-Za-z0-9-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}",
        r"(?:npm|hf)_[A-Za-z0-9]{30,}|pypi-Ag[\w-]{50,}",
        r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
        r"[Bb]earer [\w.~+/-]{16,}=*",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\:,]*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    )
)
_URL_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"
_NAME_ENDINGS = (
    r"pass(?:word|wd|phrase)s?|secrets?|token|authorization|credentials?|cookie"
    r"|(?:api|access|private|secret|signing)[-_ ]?key"
)
_SECRET_NAME = re.compile(rf"(?i)(?:{_NAME_ENDINGS})$")
_CURSOR_NAME = re.compile(r"(?i)(?:page|next|continuation|sync|progress)[-_ ]?token$")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name[-40:])) and not _CURSOR_NAME.search(name[-40:])


def _spellings(secret: str) -> set[str]:
    """The secret as a server might echo it: plain, inside JSON text, in a URL, or anywhere inside base64."""
    raw = secret.encode(errors="replace")
    forms = {raw.decode(), json.dumps(secret)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw)}
    forms |= {quote(raw, safe="!'()*"), json.dumps(secret)[1:-1].replace("/", "\\/")}
    forms |= {re.sub(r"%[0-9A-F]{2}", lambda found: found[0].lower(), quote(raw, safe=""))}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(raw).decode())
        for shift, skip in ((0, 0), (1, 2), (2, 3)):
            # Without the characters at both ends that depend on the neighbouring bytes.
            forms.add(encode(bytes(shift) + raw).decode()[skip : (shift + len(raw)) * 8 // 6])
    return forms


@cache
def _options() -> Any:
    options = re2.Options()
    options.encoding, options.longest_match, options.max_mem = re2.Options.Encoding.LATIN1, True, 2**27
    options.log_errors = False
    return options


def _pattern(alternatives: Iterable[bytes]) -> Any:
    """A linear-time pattern over bytes, whose cost does not grow with the number of credentials."""
    return re2.compile(b"|".join(alternatives), _options())


def _mask(pattern: Any, text: str) -> str:
    raw = text.encode(errors="surrogatepass")
    pieces, start = [], 0
    for found in pattern.finditer(raw):
        begin, end = found.span(found.lastindex or 0)
        pieces += [raw[start:begin], MASK.encode()]
        start = end
    return b"".join([*pieces, raw[start:]]).decode(errors="surrogatepass") if pieces else text


class Redactor:
    def __init__(self) -> None:
        self._credentials: set[str] = set()
        self._own: Any = None  # Finds a credential in text.
        self._own_in_json: Any = None
        self._formats = _pattern([_TOKEN_FORMATS.encode(), _URL_PASSWORD.encode()])
        # In JSON an escape such as \n can stand right before a token, where the text has a word boundary.
        unanchored = _TOKEN_FORMATS.replace(r"\b", "")
        self._suspects = _pattern([unanchored.encode(), _URL_PASSWORD.encode(), f'(?i:{_NAME_ENDINGS})":'.encode()])

    def learn(self, credentials: Iterable[str]) -> None:
        """Mask these from now on. Earlier ones stay masked: a running server may still hold them."""
        new = {value for value in credentials if len(value) >= MIN_LENGTH} - self._credentials
        if new:
            self._credentials |= new
            forms = {form for value in self._credentials for form in _spellings(value)}
            self._own = _pattern(re2.escape(form.encode()) for form in forms)
            self._own_in_json = _pattern(re2.escape(jsonio.dumps(form)[1:-1]) for form in forms)

    def finds_credential(self, dumped: bytes) -> bool:
        """Whether JSON written by `jsonio.dumps` holds one of the gateway's own credentials."""
        return self._own_in_json is not None and self._own_in_json.search(dumped) is not None

    def for_agent(self, value: Any, dumped: bytes) -> Any:
        """Mask the gateway's own credentials, and nothing else. Returns `value` itself if it has none."""
        return _walk(value, self._own_text, by_name=False) if self.finds_credential(dumped) else value

    def for_storage(self, value: Any, dumped: bytes | None = None) -> Any:
        """Mask also well-known token formats and fields named like passwords."""
        dumped = jsonio.dumps(value) if dumped is None else dumped
        suspect = self._suspects.search(dumped) or self.finds_credential(dumped)
        return _walk(value, self.text, by_name=True) if suspect else value

    def text(self, text: str) -> str:
        """`for_storage`, for a line of text."""
        return _mask(self._formats, self._own_text(text))

    def _own_text(self, text: str) -> str:
        return text if self._own is None or len(text) < MIN_LENGTH else _mask(self._own, text)


def _walk(value: Any, mask: Callable[[str], str], *, by_name: bool) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, list | tuple):
        return [_walk(item, mask, by_name=by_name) for item in value]
    if isinstance(value, dict):
        return {
            mask(key): MASK
            if by_name and item not in (None, "") and not isinstance(item, bool) and is_secret_name(key)
            else _walk(item, mask, by_name=by_name)
            for key, item in value.items()
        }
    if type(value) is int and abs(value) >= 10 ** (MIN_LENGTH - 1) and mask(digits := str(value)) != digits:
        return MASK
    return value
