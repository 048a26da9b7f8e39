"""The page behind `--report`. Import it only when one is asked for."""

from .page import Page
