"""The command line's grammar. An option's `dest` is the keyword of the library function with the command's name."""

import argparse
from collections.abc import Mapping
from typing import Any

from .. import __version__

_OPTIONS: dict[str, dict[str, Any]] = {
    "--target": {
        "metavar": "NAME",
        "help": "where the model must run: cpu (default), cpu:RELEASE, cuda, cuda:RELEASE, webgpu, openvino, opencv, "
        "ort-training, a provider's name, or FILE.py:FUNCTION",
    },
    "--opset": {"metavar": "N", "type": int, "help": "convert to this opset"},
    "--forbid": {
        "metavar": "OP,OP",
        "action": "append",
        "help": "replace these operators, or those that a glob matches",
    },
    "--ops-library": {
        "dest": "ops_libraries",
        "metavar": "PATH",
        "action": "append",
        "help": "a shared library with the model's custom operators",
    },
    "--dynamic": {"action": "store_true", "help": "make the axes that are declared dynamic really work"},
    "--fast": {"action": "store_true", "help": "fuse attention and the rest of each layer, for speed"},
    "--precision": {"metavar": "TYPE", "help": "convert to float16, int8 or int4, as far as --max-error allows"},
    "--max-error": {
        "metavar": "E",
        "type": float,
        "help": "the relative error that each output may have (default for fix: 0.02, 0.04 and 0.12, by --precision)",
    },
    "--shape": {
        "dest": "shapes",
        "metavar": "NAME=batch,3,224,224",
        "action": "append",
        "help": "free or pin an input's axes; a name implies --dynamic",
    },
    "--when": {"metavar": "EXPR", "help": "where the first of two traces is right, such as 'x.shape[1] > 8'"},
    "--rule": {"dest": "rules", "metavar": "ID", "action": "append", "help": "turn on a rule or a group"},
    "--rules": {
        "dest": "rule_files",
        "metavar": "FILE.py",
        "action": "append",
        "help": "also run the rules in this file",
    },
    "--skip": {"metavar": "ID", "action": "append", "help": "turn off a rule, a group or 'all'"},
    "--train": {"metavar": "GLOB", "action": "append", "help": "keep these weights from being folded or merged"},
    "--freeze": {"metavar": "GLOB", "action": "append", "help": "with ort-training: do not train these weights"},
    "--training-python": {"metavar": "PATH", "help": "a python that has onnxruntime-training (default: our own)"},
    "--samples": {
        "metavar": "PATH",
        "action": "append",
        "help": "inputs, and optionally expected outputs: an .npz, a folder of them, or test_data_set_N folders",
    },
    "--tokenizer": {"metavar": "PATH", "help": "for text: a tokenizer.json or its folder (default: beside the model)"},
    "--reference": {
        "metavar": "FILE.py:FUNCTION",
        "help": "the model that was exported, as a function of numpy arrays or a torch.nn.Module",
    },
    "--no-verify": {"dest": "verify", "action": "store_false", "help": "do not run the model"},
    "--rtol": {"type": float, "help": "relative tolerance (default: by type, 1e-4 for float32)"},
    "--atol": {"type": float, "help": "absolute tolerance (default: scaled to each output)"},
    "--time-limit": {"metavar": "SECONDS", "type": float, "help": "for one run of the model (default: 120)"},
    "--strict": {"action": "store_true", "help": "count warnings and an unchecked verdict as failure"},
    "--force": {"action": "store_true", "help": "write the model even if the command fails"},
    "--report": {"metavar": "OUT.html", "help": "also write a page that shows what was found and done"},
    "--json": {"action": "store_true", "help": "print one JSON document"},
}
_LOSS: dict[str, dict[str, Any]] = {
    "--loss": {"help": "mse, l1, cross-entropy, next-token, bce, cosine, an output, FILE.onnx or FILE.py:FUNCTION"},
    "--prediction": {"metavar": "OUTPUT", "help": "the output that the loss reads (default: the first)"},
    "--ignore-label": {"metavar": "N", "type": int, "help": "the label that cross-entropy skips (default: -100)"},
    "--class-axis": {"metavar": "N", "type": int, "help": "for cross-entropy (default: the last, or 1 in images)"},
    "--train": {"metavar": "GLOB", "action": "append", "help": "train only these weights"},
    "--freeze": {"metavar": "GLOB", "action": "append", "help": "leave these weights as they are"},
    "--lora": {
        "metavar": "RANK",
        "type": int,
        "help": "train adapters of this rank on the projections, and nothing else",
    },
    "--lora-alpha": {"metavar": "X", "type": float, "help": "they are scaled by X / RANK (default: RANK)"},
}
_OPTIMIZER: dict[str, dict[str, Any]] = {
    "--optimizer": {"metavar": "NAME", "help": "sgd, adam or adamw (default for train: adamw)"},
    "--lr": {"type": float, "help": "learning rate (default: 1e-3)"},
    "--momentum": {"type": float, "help": "for sgd (default: 0)"},
    "--betas": {"metavar": "B", "nargs": 2, "type": float, "help": "for adam and adamw (default: 0.9 0.999)"},
    "--eps": {"type": float, "help": "for adam and adamw (default: 1e-8)"},
    "--weight-decay": {"metavar": "X", "type": float, "help": "default: 0.01 for adamw, else 0"},
    "--clip": {"metavar": "NORM", "type": float, "help": "scale the gradients down to this norm"},
    "--warmup": {"metavar": "STEPS", "type": int, "help": "raise the rate from zero over this many steps"},
    "--decay": {"metavar": "NAME", "help": "then lower it to zero: linear, cosine or none (default)"},
    "--steps": {"metavar": "N", "type": int, "help": "the number of steps in all, and where a decay ends"},
}
_LOOP: dict[str, dict[str, Any]] = {
    "--data": {"metavar": "PATH", "help": "text in .jsonl or .csv; or an .npz with inputs and `target`, or a folder"},
    "--validation": {"metavar": "PATH", "help": "the same, for a loss after each epoch"},
    "--tokenizer": _OPTIONS["--tokenizer"],
    "--max-length": {"metavar": "N", "type": int, "help": "cut each text to this many tokens (default: 512)"},
    "--adapter": {"metavar": "PATH", "help": "also write the adapters alone, as safetensors"},
    "--accumulate": {"metavar": "N", "type": int, "help": "take one step for every N batches, as if they were one"},
    "--epochs": {"metavar": "N", "type": int, "help": "passes over the data (default: 1)"},
    "--batch-size": {"metavar": "N", "type": int, "help": "default: 32, or the size that the model fixes"},
    "--seed": {"metavar": "N", "type": int, "help": "for the order of the rows, and for dropout (default: 0)"},
    "--no-shuffle": {"dest": "shuffle", "action": "store_false", "help": "keep the order of the rows"},
    "--checkpoint": {"metavar": "PATH", "help": "save the state there after each epoch, and at the end"},
    "--checkpoint-every": {"metavar": "STEPS", "type": int, "help": "save it this often instead"},
    "--resume": {"metavar": "PATH", "help": "go on from a checkpoint"},
    "--no-initialize": {"dest": "initialize", "action": "store_false", "help": "skip the model's own initialization"},
    "--device": {"metavar": "NAME", "help": "cpu, cuda or auto (default)"},
    "--threads": {"metavar": "N", "type": int, "help": "default: one for each core"},
}
_ON_DEVICE = {
    "--optimizer": {"metavar": "NAME", "help": "adamw (default) or sgd"},
    **{
        option: _OPTIMIZER[option] | {"help": _OPTIMIZER[option]["help"].replace("adam and ", "")}
        for option in ("--betas", "--eps", "--weight-decay")
    },
    "--from-checkpoint": {"metavar": "PATH", "help": "write MODEL with the weights that were trained on the device"},
}
_EACH: dict[str, Any] = {"metavar": "NAME", "action": "append"}
_EDITS: dict[str, dict[str, Any]] = {
    "--from": _EACH | {"dest": "inputs", "help": "cut: this tensor becomes an input"},
    "--to": _EACH | {"dest": "outputs", "help": "cut: only these tensors are outputs"},
    "--expose": _EACH | {"help": "add an inner tensor to the outputs"},
    "--drop": _EACH | {"help": "remove an output, or an input that nothing reads"},
    "--last-position": _EACH | {"metavar": "OUTPUT", "help": "compute only the last position, as generation needs"},
    "--weights": {"metavar": "DONOR", "help": "take the weights of another model, by name"},
    "--adapter": {"metavar": "PATH", "help": "apply LoRA adapters: ours, or a folder that PEFT wrote"},
    "--constant": _EACH
    | {"dest": "constants", "metavar": "NAME=VALUE", "help": "fix an input: a number, a list, an .npy or an .npz"},
    "--retype": _EACH | {"metavar": "NAME=TYPE", "help": "cast an input or output, as in input_ids=int32"},
    "--rename": _EACH | {"metavar": "OLD=NEW", "help": "rename an input or output"},
}
_UNCHECKED = {"--no-verify": _OPTIONS["--no-verify"] | {"help": "do not check the gradient"}}
_BATCH = {"--samples": {"metavar": "PATH", "help": "one batch with its target, for the check (default: made up)"}}
_CHOOSING = (
    "--target",
    "--opset",
    "--forbid",
    "--dynamic",
    "--fast",
    "--shape",
    "--rule",
    "--rules",
    "--skip",
    "--train",
    "--freeze",
)
_RUNNING = ("--samples", "--rtol", "--atol", "--time-limit")
_VERIFYING = ("--reference", "--training-python", "--no-verify", "--strict", "--force")


def parser(first_word: str | None = None) -> argparse.ArgumentParser:
    """Given the command line's first word, only that command gets its options."""
    root = argparse.ArgumentParser(
        prog="surgery",
        description="Repair exported ONNX models, and verify the repair.",
        epilog="Exit status: 0 done, 1 errors remain or verification failed, 2 bad usage or unreadable input.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"surgery {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(
        name: str, summary: str, *options: str, own: Mapping[str, Any] | None = None, as_json: bool = True
    ) -> argparse.ArgumentParser:
        # Options that are not given stay out of the namespace, so the library's defaults are the only ones.
        sub = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        shared = (*options, *(["--ops-library"] if options else []), *["--json"] * as_json)
        for option, settings in {**(own or {}), **{option: _OPTIONS[option] for option in shared}}.items():
            if first_word in (name, None):
                sub.add_argument(option, **settings)
        return sub

    check = command("check", "list a model's faults, and write no model", *_CHOOSING, "--strict", "--report")
    check.add_argument("--all", dest="lists_all", action="store_true", help="list every finding, tidying too")
    check.add_argument("models", metavar="MODEL", nargs="+", help="one or more models, or an export folder")

    options: tuple[str, ...] = (
        *_CHOOSING,
        "--precision",
        "--max-error",
        "--tokenizer",
        *_RUNNING,
        *_VERIFYING,
        "--report",
    )
    fix = command("fix", "apply the rules, verify and write", *options)
    fix.add_argument("models", metavar="MODEL", nargs="+", help="one or more models, or an export folder")
    fix.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="a file, or a folder for several; may be MODEL"
    )

    choosing = (option for option in _CHOOSING if option != "--dynamic")
    writing = (*_RUNNING, "--no-verify", "--strict", "--force")
    merge = command(
        "merge",
        "join traces of one module into one dynamic model",
        "--when",
        *choosing,
        "--reference",
        *writing,
        "--report",
    )
    merge.add_argument("traces", metavar="TRACE", nargs="+")
    merge.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write; may be one of the traces")

    edit = command("edit", "cut a model, or change its inputs, outputs or weights", *writing, own=_EDITS)
    edit.add_argument("model", metavar="MODEL")
    edit.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write; may be MODEL itself")

    options = (*_RUNNING, "--tokenizer", "--max-error", "--reference", "--strict", "--report")
    compare = command("compare", "compare two models, or one with samples", *options)
    compare.add_argument("first", metavar="A")
    compare.add_argument("second", metavar="B", nargs="?")

    own = _LOSS | _OPTIMIZER | _LOOP | _UNCHECKED
    summary = "train on onnxruntime, and write the model with new weights"
    train = command("train", summary, "--strict", "--force", "--report", own=own)
    own = _LOSS | _OPTIMIZER | _BATCH | _UNCHECKED | {"--no-initialize": _LOOP["--no-initialize"]}
    grad = command("grad", "write loss and gradients, or a whole step, as plain ONNX", "--strict", "--force", own=own)
    summary = "write onnxruntime's on-device training artifacts, or take a checkpoint's weights back"
    options = ("--training-python", "--strict", "--force")
    artifacts = command("artifacts", summary, *options, own=_LOSS | _ON_DEVICE | _BATCH | _UNCHECKED)
    for sub in (train, grad, artifacts):
        sub.add_argument("model", metavar="MODEL")
        sub.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write")

    options = (*_CHOOSING, *_RUNNING, *_VERIFYING, "--report")
    debug = command("debug", "step through the rules at a prompt", *options, as_json=False)
    debug.add_argument("model", metavar="MODEL")
    debug.add_argument("-o", "--output", metavar="OUT", help="where `save` writes")
    debug.add_argument(
        "-c", dest="script", metavar="COMMANDS", action="append", help="run these, such as 'step; show x'"
    )

    own = {
        "--profile": {"action": "store_true", "help": "also run it, and show where the time goes"},
        "--samples": _OPTIONS["--samples"] | {"help": "the input to profile on (default: generated)"},
    }
    command("info", "show a model's inputs, outputs, weights and operators", "--time-limit", own=own).add_argument(
        "model", metavar="MODEL"
    )

    rules = command("rules", "list the rules, or explain one")
    rules.add_argument("name", metavar="ID", nargs="?", help="a rule, a group, or the id of another finding")
    return root
