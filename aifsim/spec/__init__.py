"""The spec language: from TOML and overlays to models and scenarios."""
