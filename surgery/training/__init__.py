"""Training on stock onnxruntime, with gradients as standard operators."""

from .export import grad
from .loop import Update, train
from .on_device import ARTIFACTS, artifacts
from .trainer import Trainer
