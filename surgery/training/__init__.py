"""Training on stock onnxruntime, with gradients as standard operators."""

from .checkpoints import require_apart
from .export import grad
from .loop import Update, train
from .on_device import artifacts
from .trainer import Trainer
