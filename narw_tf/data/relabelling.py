"""Giving the classes that the user points out in the data the names that a model has for them."""

from dataclasses import replace

import pandas as pd

from narw_tf.data.classes import name_key, named
from narw_tf.data.clips import DataRequest
from narw_tf.data.sources import Sources
from narw_tf.errors import InputError


def relabelled(
    sources: Sources, request: DataRequest, class_names: tuple[str, ...], notes: list[str]
) -> Sources:
    """The sources, with the request's background and class of interest named as the model's."""
    renames = _renames(_labels(sources), request, class_names)
    notes += [f"The class {old} counts as the model's {new}." for old, new in renames.items()]

    def with_labels(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(label=rows["label"].map(lambda label: renames.get(label, label)))

    annotated = sources.annotated
    return Sources(
        [
            replace(f, class_name=renames.get(f.class_name, f.class_name))
            for f in sources.clip_files
        ],
        [replace(table, rows=with_labels(table.rows)) for table in sources.tables],
        replace(annotated, rows=with_labels(annotated.rows)) if annotated else None,
    )


def _labels(sources: Sources) -> list[str]:
    labels = {file.class_name for file in sources.clip_files}
    for table in sources.tables:
        labels.update(table.rows["label"])
    if sources.annotated:
        labels.update(sources.annotated.rows["label"])
    return sorted(labels - {""})


def _renames(
    labels: list[str], request: DataRequest, class_names: tuple[str, ...]
) -> dict[str, str]:
    background, positive = request.background_class, request.positive_class
    if positive and background and name_key(positive) == name_key(background):
        raise InputError(f"--positive_class and --background_class are both {positive}; change one")
    renames: dict[str, str] = {}
    for flag, wanted, name in (
        ("background_class", background, class_names[0]),
        ("positive_class", positive, class_names[1]),
    ):
        if wanted and name_key(wanted) != name_key(name):
            key = name_key(named(flag, wanted, labels))
            renames |= {label: name for label in labels if name_key(label) == key}
    rivals = [n for n in labels if n not in renames and name_key(n) == name_key(class_names[1])]
    if rivals and class_names[1] in renames.values():
        raise InputError(
            f"--positive_class={positive}, but the data also has the model's own {rivals[0]}; "
            "merge or rename them with --label_map"
        )
    return renames
