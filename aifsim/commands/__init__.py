"""The Python calls behind the commands, a file each."""
