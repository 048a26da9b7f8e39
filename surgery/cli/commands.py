"""Each command: call the library, show the result, give the exit status."""

from __future__ import annotations

import argparse
import functools
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .. import commands
from ..errors import SurgeryError, TrainingError
from ..files import Places
from ..pipeline.other_ids import OTHER_IDS
from ..pipeline.results import Gradients, Product, state_path
from . import summary
from .lines import Lines
from .terminal import Terminal

_INTERRUPTED = 130
P = TypeVar("P", bound=Product)


def run(arguments: argparse.Namespace) -> int:
    options = vars(arguments)
    command, terminal = _COMMANDS[options.pop("command")], Terminal()
    logging.basicConfig(format="surgery: %(message)s")
    as_json = options.pop("json", False)
    try:
        answer = command(terminal, **options)
    except SurgeryError as error:
        terminal.complain(str(error))
        return 1 if isinstance(error, TrainingError) else 2
    if isinstance(answer, int):  # a dialogue has said all that it had to
        return answer
    document, lines = answer
    if as_json:
        terminal.write(json.dumps(document, indent=2))
    else:
        terminal.show(lines)
    return _INTERRUPTED if document.get("interrupted") else 0 if document.get("ok", True) else 1


Answer = tuple[dict[str, Any], Lines]


def _is_bundle(models: list[str]) -> bool:
    return len(models) > 1 or Path(models[0]).is_dir()


def _check(terminal: Terminal, models: list[str], lists_all: bool = False, **options: Any) -> Answer:
    if _is_bundle(models):
        from . import bundles

        return bundles.check(terminal, models, lists_all, **options)
    with terminal.progress() as progress:
        report = commands.check(models[0], **options, progress=progress)
    return report.to_json(), summary.of_check(report, lists_all)


def _fix(terminal: Terminal, models: list[str], **options: Any) -> Answer:
    if _is_bundle(models):
        from . import bundles

        return bundles.fix(terminal, models, **options)
    return _write(commands.fix, summary.of_fix, terminal, model=models[0], **options)


def _edit(terminal: Terminal, **options: Any) -> Answer:
    from ..editing import edit
    from .editing import of_edit

    return _write(edit, of_edit, terminal, **options)


def _merge(terminal: Terminal, **options: Any) -> Answer:
    from ..merging import merge  # the other commands need not pay for the import

    return _write(lambda traces, **rest: merge(*traces, **rest), summary.of_fix, terminal, **options)


def _train(terminal: Terminal, **options: Any) -> Answer:
    from ..training import train
    from .training import Bar, of_training

    options["checkpoint_on_interrupt"] = f"{options['output']}.checkpoint"
    require = functools.partial(Places.require_model, keeps_size=True)
    return _write(train, of_training, terminal, require=require, **options, on_step=Bar(terminal))


def _grad(terminal: Terminal, **options: Any) -> Answer:
    from ..training import grad
    from .training import of_gradients

    def require(places: Places, output: str) -> None:
        places.require_model(output)
        if "optimizer" in options or "loss" not in options:
            places.require_file(state_path(output))

    def fields(gradients: Gradients, written: str | None) -> dict[str, Any]:
        return {"state": str(state_path(written)) if written and gradients.state is not None else None}

    return _write(grad, of_gradients, terminal, require=require, fields=fields, **options)


def _artifacts(terminal: Terminal, **options: Any) -> Answer:
    from ..training import ARTIFACTS, artifacts
    from .training import of_artifacts

    if "from_checkpoint" not in options:
        options["require"] = functools.partial(Places.require_folder, names=ARTIFACTS)
    return _write(artifacts, of_artifacts, terminal, **options)


def _write(
    make: Callable[..., P],
    describe: Callable[[P, str | None], Lines],
    terminal: Terminal,
    output: str,
    force: bool = False,
    require: Callable[[Places, str], object] = Places.require_model,
    fields: Callable[[P, str | None], dict[str, Any]] = lambda result, written: {},
    **options: Any,
) -> Answer:
    require(Places(options), output)
    with terminal.progress() as progress:
        result = make(**options, progress=progress)
        written = output if result.ok or force else None
        if written:
            progress("Writing")
            result.save(written, force=True)
    return result.to_json() | {"written": written} | fields(result, written), describe(result, written)


def _compare(terminal: Terminal, **options: Any) -> Answer:
    with terminal.progress() as progress:
        comparison = commands.compare(**options, progress=progress)
    return comparison.to_json(), summary.of_comparison(comparison)


def _info(terminal: Terminal, **options: Any) -> Answer:
    from ..inspection import info
    from .inspection import of_info

    with terminal.progress() as progress:
        found = info(**options, progress=progress)
    return found.to_json(), of_info(found)


def _debug(terminal: Terminal, **options: Any) -> int:
    from .prompt.loop import converse

    return converse(terminal, **options)


def _rules(terminal: Terminal, **options: Any) -> Answer:
    if meaning := OTHER_IDS.get(name := options.get("name", "")):
        return {"rules": [], "meaning": meaning}, summary.of_other_id(name, meaning)
    rules = commands.rules(**options)
    fields = ("id", "group", "effect", "severity", "default", "roots", "doc")
    document = {"rules": [{field: getattr(rule, field) for field in fields} for rule in rules]}
    is_one = [rule.id for rule in rules] == [options.get("name")]
    return document, summary.of_rule(rules[0]) if is_one else summary.of_rules(rules)


_COMMANDS: dict[str, Any] = {
    "check": _check,
    "fix": _fix,
    "edit": _edit,
    "merge": _merge,
    "compare": _compare,
    "train": _train,
    "grad": _grad,
    "artifacts": _artifacts,
    "debug": _debug,
    "info": _info,
    "rules": _rules,
}
