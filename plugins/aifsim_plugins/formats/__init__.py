"""Other tools' model files."""
