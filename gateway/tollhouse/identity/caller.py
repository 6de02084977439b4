from dataclasses import dataclass
from typing import Literal

Kind = Literal["agent", "metrics", "admin", "approver", "auditor", "user"]
#: An agent and the user for whom it acts (empty if none). Two owners share nothing.
Owner = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Caller:
    """The holder of a token that was valid when the `access` counter stood at `checked`."""

    token_id: str
    kind: Kind
    name: str
    user: str
    expires: float | None
    checked: int

    @property
    def owner(self) -> Owner:
        return self.name, self.user
