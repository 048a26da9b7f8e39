"""The outcome of `info`, in one screen."""

from __future__ import annotations

from collections.abc import Mapping

from rich.filesize import decimal

from ..inspection import Info
from ..words import some
from .lines import Indented, Lines, Table, text
from .summary import of_ports

_PORTS, _OPERATORS, _SLOWEST = 5, 12, 6


def of_info(info: Info) -> Lines:
    opsets = ", ".join(f"{domain} {version}" for domain, version in info.opsets.items())
    yield text(f"Opsets: {opsets}. IR version {info.ir_version}.{f' From {info.producer}.' * bool(info.producer)}")
    yield of_ports(info.inputs, info.outputs, _PORTS)
    yield text(f"Stored: {sum(info.parameters.values()):,} numbers, {decimal(sum(info.bytes.values()))}", "bold")
    rows = (
        (text(name), text(f"{count:,}"), text(decimal(info.bytes[name]))) for name, count in info.parameters.items()
    )
    yield Indented(Table(rows))
    yield text(f"Nodes: {sum(info.operators.values()):,}", "bold")
    yield Indented(text(some([f"{operator} {count}" for operator, count in info.operators.items()], _OPERATORS)))
    if profile := info.profile:
        yield text(f"One run: {1000 * profile.seconds:.3g} ms on one CPU thread, input [{profile.sample}]", "bold")
        yield from _shares("By operator", profile.by_operator, profile.seconds)
        yield from _shares("By module", profile.by_module, profile.seconds)
        yield from map(text, profile.advice or ["None of surgery's options would gain much."])


def _shares(title: str, seconds: Mapping[str, float], total: float) -> Lines:
    yield text(title, "dim")
    slowest = list(seconds.items())[: _SLOWEST * bool(total)]
    yield Indented(Table((text(f"{each / total:4.0%}"), text(name, "cyan")) for name, each in slowest))
