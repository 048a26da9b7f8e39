"""Text as people keep it, in JSONL or CSV, as the inputs of a model."""

from .encoding import Encoded, TextReader, is_text, without_past
from .tables import read_rows
