"""A user's package, with one component of each kind. Importing it leaves the file `imported` beside it."""

from pathlib import Path

Path(__file__).with_name("imported").touch()
