"""A StringNormalizer whose locale this machine lacks."""

import re

import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, ERROR, Builder, Keeps, Refusal, require, rule

_DEFAULT = "en_US.UTF-8"
_UNIVERSAL = ("C.UTF-8", "C.utf8", _DEFAULT, "en-US")
# In these languages the capital of i is not I. All others change case alike, letter by letter.
_TURKIC = ("az", "crh", "ku", "tr", "tt", "azeri", "turkish")


@rule("missing-locale", root="StringNormalizer", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=ERROR)
def missing_locale(node: ir.Node, op: Builder) -> ir.Node:
    """This StringNormalizer needs a locale that this machine lacks, by default en_US.UTF-8.

    It gets one that the machine has and that changes case in the same way, mostly C.UTF-8. Windows has no locale of
    that name, so keep the original for it.
    """
    own = op.attr(node, "locale") or None
    require(not _runs(op.copy(node, op.constant(np.array([b"a"], object))), op), "the runtime runs it")
    require(_upper_case(own, op) is None, "this machine has its locale")
    name = own or _DEFAULT
    op.found(f"This StringNormalizer needs the locale {name!r}, which this machine lacks.")
    language, *rest = re.split(r"[-_.@]", name)
    is_turkic = language.lower() in _TURKIC
    candidates = [f"{language}_{region}.UTF-8" for region in rest[:1]] if is_turkic else _UNIVERSAL
    same = next((each for each in candidates if _upper_case(each, op) == ("İÉЯ" if is_turkic else "IÉЯ")), None)
    require(same, "no installed locale changes case in the same way; install it, as with `locale-gen`")
    return op.copy(node, *node.inputs, locale=same)


def _runs(draft: ir.Node, op: Builder) -> list[str]:
    try:
        return [str(each) for each in op.evaluate([draft], draft.outputs)[0].tolist()]
    except Refusal:
        return []


def _upper_case(locale: str | None, op: Builder) -> str | None:
    """What the runtime makes of three letters in this locale, if it has it."""
    letters = op.constant(np.array(["iéя".encode()], object))
    draft = op.node("StringNormalizer", letters, case_change_action="UPPER", locale=locale)
    return next(iter(_runs(draft, op)), None)
