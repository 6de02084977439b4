"""The master key, and AES-256-GCM under it."""

import base64
import binascii
import hmac
import os
import re
import tempfile
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, select

from tollhouse.config.document import decode
from tollhouse.errors import TollhouseError
from tollhouse.store.database import Store
from tollhouse.store.schema import facts
from tollhouse.store.transaction import Transaction

VARIABLE = "TOLLHOUSE_MASTER_KEY"
FACT = "master_key"
_VERSION = b"\x01"
_NONCE = 12


class KeyProblem(TollhouseError):
    status = 503


class MasterKey:
    def __init__(self, material: bytes) -> None:
        self.material = material
        #: Tells keys apart without giving one away. The store keeps it.
        self.id = self.sign(b"key id")[:16]
        self._cipher = AESGCM(hmac.digest(material, b"tollhouse encryption", "sha256"))

    @classmethod
    def parse(cls, text: str, source: str) -> "MasterKey":
        text = text.strip()
        try:
            if re.fullmatch(r"[0-9a-fA-F]{64}", text):
                return cls(bytes.fromhex(text))
            standard = text.replace("-", "+").replace("_", "/").rstrip("=")
            if len(material := base64.b64decode(standard + "=" * (-len(standard) % 4), validate=True)) == 32:
                return cls(material)
        except (binascii.Error, ValueError):
            pass
        raise KeyProblem(f"{source} is not a master key: 32 bytes in base64 or hex, as from `openssl rand -base64 32`.")

    @property
    def text(self) -> str:
        return base64.b64encode(self.material).decode()

    def sign(self, message: bytes) -> str:
        return hmac.digest(self.material, b"tollhouse signature\0" + message, "sha256").hex()

    def encrypt(self, row: str, plain: bytes) -> bytes:
        """`row` names where the value belongs: copied to another row, it does not open."""
        nonce = os.urandom(_NONCE)
        return _VERSION + nonce + self._cipher.encrypt(nonce, plain, row.encode())

    def decrypt(self, row: str, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[1 : 1 + _NONCE], sealed[1 + _NONCE :], row.encode())
        except (InvalidTag, ValueError, TypeError):
            raise KeyProblem(f"The stored value of {row} was altered, or written under another master key.") from None


def stored_key_id(db: Connection) -> str | None:
    return db.execute(select(facts.c.value).where(facts.c.name == FACT)).scalar()


def read_key_file(path: Path) -> MasterKey | None:
    try:
        with path.open("rb") as file:
            return MasterKey.parse(decode(path, file.read(4096)), str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise KeyProblem(f"The master key {path} cannot be read: {error.strerror}.") from None


def create_key_file(path: Path) -> MasterKey:
    """Make a key, unless another process has just done so. The file appears whole or not at all."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".key-") as draft:
            draft.write(MasterKey(os.urandom(32)).text + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
        sync_directory(path.parent)
    except FileExistsError:
        pass
    except OSError as error:
        raise KeyProblem(f"A master key cannot be made at {path}: {error.strerror}. Set {VARIABLE}.") from None
    if (key := read_key_file(path)) is None:
        raise KeyProblem(f"The master key {path} is a link to nothing.")
    return key


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_key(store: Store, path: Path) -> MasterKey:
    """The key of this store. A new one is made only for a store that has never had one."""
    expected = store.read(stored_key_id)
    source = VARIABLE if os.environ.get(VARIABLE) else str(path)
    key = MasterKey.parse(os.environ[VARIABLE], VARIABLE) if source == VARIABLE else read_key_file(path)
    if key is None and expected:
        raise KeyProblem(f"The master key of this store is missing. Put it back at {path}, or set {VARIABLE}.")
    found = key or create_key_file(path)

    def claim(tx: Transaction) -> str | None:
        tx.db.execute(tx.insert(facts).values(name=FACT, value=found.id).on_conflict_do_nothing())
        return stored_key_id(tx.db)

    if (expected or store.write(claim)) != found.id:
        raise KeyProblem(f"The master key in {source} is not the one that this store uses. Nothing was changed.")
    return found
