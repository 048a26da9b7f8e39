"""Low-rank adapters: where they go, how they join a model, and their files."""

from .adapters import Adapters, Lora, apply_adapters, attach_trainable
from .files import read_adapters
