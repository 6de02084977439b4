"""The `auth` section: how agents and people prove who they are."""

from tollhouse.config.values import Section


class AuthConfig(Section):
    pass
