"""Class names: which is the background, which the call, and one list of them for all sources.

Clip folders, tables and databases each have their own words: `noise` or `0`, `upcall` or `NARW`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.annotations.labels import is_background_name as is_background_name
from narw_tf.annotations.labels import is_call_name as is_call_name
from narw_tf.annotations.labels import name_key as name_key
from narw_tf.errors import InputError

MIN_EXTRA_CLASS_CLIPS = 10


def order_classes(
    names: Collection[str],
    positive_class: str | None,
    background_class: str | None,
    *,
    multi_label: bool = False,
) -> tuple[str, ...]:
    """Return the background, the class of interest, and the others in alphabetical order."""
    ordered = sorted(names)
    if len(ordered) < 2:
        raise InputError(
            f"the data holds only the class {', '.join(ordered) or 'of blank labels'}; training "
            "needs calls and background, as one sub-folder each or as labels in a table"
        )
    positive = positive_class and named("positive_class", positive_class, ordered)
    background = background_class and named("background_class", background_class, ordered)
    _require_different(positive, background)
    positive = positive or _recognised(
        is_call_name, [name for name in ordered if name != background]
    )
    background = background or _recognised(
        is_background_name, [n for n in ordered if n != positive]
    )
    others = [name for name in ordered if name not in (positive, background)]
    if len(others) == 1 and not (positive and background):
        last = others.pop()
        positive, background = positive or last, background or last
    if multi_label and not positive:  # The classes are then all alike.
        positive = others.pop(0)
    if not positive:
        raise InputError(
            f"cannot tell which of {', '.join(others)} is the class of interest; "
            "name it with --positive_class"
        )
    if not background:
        raise InputError(
            f"cannot tell which of {', '.join(others)} is the background; "
            "name it with --background_class"
        )
    return (background, positive, *others)


def named(flag: str, wanted: str, names: Collection[str]) -> str:
    """The data's own spelling of a class that a flag names."""
    for name in names:
        if name_key(name) == name_key(wanted):
            return name
    raise InputError(f"--{flag}={wanted} is not in the data; choose from {', '.join(names)}")


def choose_classes(
    folders: Collection[str],
    counts: Sequence[Counter[str]],
    positive_class: str | None,
    background_class: str | None,
    *,
    has_unannotated: bool,
    multi_label: bool = False,
) -> tuple[str, ...]:
    """The background, the class of interest, and the other classes that have enough clips.

    Args:
        folders: The names of the class folders.
        counts: How often each label occurs, for the annotations and for each table of a database.
        positive_class: The flag, if given.
        background_class: The flag, if given.
        has_unannotated: Whether background is cut from the rest of some recordings.
        multi_label: The flag.
    """
    names = spellings([*folders, *(label for some in counts for label in some)])
    positive = name_key(positive_class or "")
    backgrounds = [n for n in names if is_background_name(n) and name_key(n) != positive]
    # Ketos numbers its classes, which reads badly in a report.
    numbers = {"0", "1"} - {*folders, positive}
    if background_class:
        background = named("background_class", background_class, names)
    else:
        background = next((n for n in backgrounds if n not in numbers), "background")
    calls = [name for name in names if is_call_name(name) and name != background]
    call = next((name for name in calls if name_key(name) == positive), next(iter(calls), None))
    if call in numbers and positive in ("", DEFAULT_LABEL):
        call = next((name for name in calls if name not in numbers), DEFAULT_LABEL)

    totals: Counter[str] = Counter()
    fixed = [*folders, *(name for name in names if name_key(name) == positive)]
    for some in counts:
        for label, name in _synonyms(some, background, call, fixed).items():
            totals[name] += some[label]
    ordered = order_classes(
        spellings([*folders, *totals, *([background] if has_unannotated else [])]),
        positive_class,
        background_class,
        multi_label=multi_label,
    )
    common: Counter[str] = Counter(dict.fromkeys(map(name_key, folders), MIN_EXTRA_CLASS_CLIPS))
    for name, count in totals.items():
        common[name_key(name)] += count
    extras = [name for name in ordered[2:] if common[name_key(name)] >= MIN_EXTRA_CLASS_CLIPS]
    return (*ordered[:2], *extras)


def label_indices(
    counts: Counter[str], class_names: tuple[str, ...], source: str, notes: list[str]
) -> dict[str, int]:
    """The class of each label of one source. Labels of no class are left out, with a note."""
    numbers = {name_key(name): number for number, name in enumerate(class_names)}
    indices = {}
    for label, name in match_labels(counts, class_names, source, notes).items():
        if name_key(name) in numbers:
            indices[label] = numbers[name_key(name)]
    unused = [f"{label} ({n:,})" for label, n in counts.most_common() if label not in indices]
    if unused:
        notes.append(
            f"Left out of {source} the label(s) {', '.join(unused[:10])}"
            f"{' and more' * (len(unused) > 10)}, which the model does not learn: a further class "
            f"needs {MIN_EXTRA_CLASS_CLIPS} training clips. --label_map merges labels."
        )
    return indices


def match_labels(
    labels: Collection[str], class_names: tuple[str, ...], source: str, notes: list[str]
) -> dict[str, str]:
    """Map a source's words for background and call to the model's. Other labels stay."""
    call = next((name for name in class_names[1:] if is_call_name(name)), None)
    names = _synonyms(labels, class_names[0], call, class_names)
    for label, name in names.items():
        note = f"The label {label} in {source} counts as {name}."
        if name_key(name) != name_key(label) and note not in notes:
            notes.append(note)
    return names


def renames_for_model(
    labels: list[str], positive: str | None, background: str | None, class_names: tuple[str, ...]
) -> dict[str, str]:
    """Map the labels that the class flags name to a trained model's names for those classes."""
    _require_different(positive, background)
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


def spellings(names: Sequence[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())


def _synonyms(
    labels: Collection[str], background: str, call: str | None, fixed: Iterable[str]
) -> dict[str, str]:
    """Rename every word for background, and a source's only word for a call, unless `fixed`."""
    keys = set(map(name_key, fixed))
    has_one_call = len({name_key(label) for label in labels if is_call_name(label)}) == 1
    names = {label: label for label in labels}
    for label in labels:
        if name_key(label) in keys or name_key(label) == name_key(background):
            continue
        if is_background_name(label):
            names[label] = background
        elif call and has_one_call and is_call_name(label):
            names[label] = call
    return names


def _require_different(positive: str | None, background: str | None) -> None:
    if positive and background and name_key(positive) == name_key(background):
        raise InputError(f"--positive_class and --background_class are both {positive}; change one")


def _recognised(fits: Callable[[str], bool], names: list[str]) -> str | None:
    matches = list(filter(fits, names))
    return matches[0] if len(matches) == 1 else None
