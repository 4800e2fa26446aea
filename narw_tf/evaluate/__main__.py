"""Score a saved model on clips, or any tool's detections against annotated calls.

  Clips:  python -m narw_tf.evaluate --model=runs/first/model.keras --data=other_clips
  Events: python -m narw_tf.evaluate --detections=detections.csv --annotations=calls.csv \\
              --data=recordings

Of a folder of clips with train/ and test/, only test/ is scored.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import narw_tf
from narw_tf.command_line import print_result, run_command
from narw_tf.errors import InputError
from narw_tf.evaluate.config import EvaluateConfig, EvaluateEventsConfig
from narw_tf.html.table import clip_summary
from narw_tf.settings import Config, settings_of

_MODES: dict[str, type[Config]] = {"Clips": EvaluateConfig, "Events": EvaluateEventsConfig}


def main(argv: Sequence[str]) -> int:
    return run_command(__doc__, _flags_of_both_modes(), _evaluate, argv)


def _evaluate(flags: Config) -> int:
    given = {name: value for name, value in vars(flags).items() if value is not None}
    if ("model" in given) == ("detections" in given):
        raise InputError(
            "give either --model and --data, to score a model on clips, or --detections, "
            "--annotations and --data, to score detections"
        )
    if "model" in given:
        _refuse_others(given, EvaluateConfig, "--detections", "--model")
        config = EvaluateConfig(**given)  # Checked before the job's slow imports.
        result = narw_tf.evaluate_clips(config)
        return print_result(result, clip_summary(result.output_dir, result.metrics))
    _refuse_others(given, EvaluateEventsConfig, "--model", "--detections")
    events_config = EvaluateEventsConfig(**given)
    from narw_tf.evaluate.page import event_table

    result = narw_tf.evaluate_events(events_config)
    report = result.output_dir / "report.html"
    return print_result(result, f"\n{event_table(result.metrics)}\n\nReport: {report}")


def _refuse_others(given: dict[str, Any], mode: type[Config], theirs: str, ours: str) -> None:
    known = {field.name for field in dataclasses.fields(mode)}
    others = [name for name in given if name not in known]
    if others:
        raise InputError(f"--{others[0]} goes with {theirs}, not with {ours}; leave it out")


def _flags_of_both_modes() -> type[Config]:
    """A config in which a flag that was not given is None, and whose help names the modes."""
    helps: dict[str, dict[str, str]] = {}
    rules = {}
    for mode, config_class in _MODES.items():
        for field, setting in settings_of(config_class):
            has_default = field.default is not None and setting.kind not in (bool, tuple)
            text = setting.help + (f" Default: {field.default}." if has_default else "")
            helps.setdefault(field.name, {})[mode] = text
            rules[field.name] = setting
    fields = []
    for name in sorted(helps, key=lambda name: name not in ("model", "detections")):
        texts = list(helps[name].values())
        by_mode = " ".join(f"[{mode}] {text}" for mode, text in helps[name].items())
        is_shared = len(texts) > 1 and texts[0] == texts[1]
        setting = dataclasses.replace(rules[name], help=texts[0] if is_shared else by_mode)
        fields.append((name, Any, dataclasses.field(default=None, metadata={"setting": setting})))
    return dataclasses.make_dataclass("Flags", fields, bases=(Config,), frozen=True, kw_only=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv))
