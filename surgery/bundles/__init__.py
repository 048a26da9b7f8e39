"""Several models, or a whole export folder, through `check` or `fix`."""

from .bundle import Bundle
from .command import check_all, fix_all
