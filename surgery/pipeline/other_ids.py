"""What the ids mean that findings and steps have, and that are no installed rules."""

MEMCPY = "memcpy"
_CONVERSION = "The steps of --precision, which give each layer the narrowest form that the budget of error allows."
OTHER_IDS = {
    "edit": "A remark of `surgery edit` on what it was asked to change.",
    "excess": "The model would need more memory or time than any machine has, so it was not run on generated inputs. "
    "Give --samples to run it anyway.",
    "fitted-constant": "A step of `surgery merge`. A constant differs between the traces, and is now computed from the "
    "input sizes.",
    "folded-parameters": "An earlier `surgery fix` folded parameters, which can no longer train. Fix the original "
    "again with --train '*'.",
    "found-limit": "A step that states a limit which runs of the model have shown.",
    "guess": "The file leaves a question open, and a repair rests on the likeliest answer. Give --reference, or "
    "--samples with expected outputs, to settle it.",
    "inline-calls": "A step that inlines a local function, whose nodes a conversion or a runtime's search must see.",
    "install": "Several builds of onnxruntime are installed, and overwrite each other's files. Keep one.",
    "joined-branches": "The step of `surgery merge --when` that puts each trace into one side of an If.",
    "limit": "The model holds only for some sizes of a dynamic axis. The condition is also kept in its metadata.",
    "load": "onnxruntime refuses the model, and no rule explains why. The message is the runtime's own.",
    MEMCPY: "The GPU's provider leaves nodes to the CPU, and copies tensors there and back. The message says why.",
    "merge": "A remark of `surgery merge` on the traces, or its reason for not joining them.",
    "optimizer": "One of onnxruntime's own optimizations breaks the model. The message names the pass to turn off.",
    "optimizer-barrier": "A step that adds a node which changes nothing, and keeps a faulty pass of onnxruntime away.",
    "other-tools": "onnxruntime's transformer optimizer would no longer find the attention. Use --fast in its place.",
    "parameters": "A remark on which stored tensors were taken for parameters, or tied, and why.",
    "precision": "A remark of --precision on the budget of error, or on layers that it could not convert.",
    "report": "The page of --report could not be written. The result is whole.",
    "runtime": "The target's own runtime refuses a node, dies on it or miscomputes it, and no way around it works.",
    "training": "A remark of `train`, `grad` or `artifacts` on the data, the weights or the run.",
    "verify": "Verification found a difference, or had nothing to compare with. The message says what would settle it.",
    **dict.fromkeys(("to-float16", "to-int4", "to-int8"), _CONVERSION),
}
