"""`surgery info`: what a model is, and where its time goes."""

from .command import Info, info
