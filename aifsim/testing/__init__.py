"""Call `check_plugin` from a plugin's own tests."""

from aifsim.testing.checks import check_plugin

__all__ = ["check_plugin"]
