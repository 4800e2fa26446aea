"""One list of classes for clip folders, tables and databases that each name them their own way."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from narw_tf.annotations.labels import DEFAULT_LABEL
from narw_tf.data.classes import is_background_name, is_call_name, name_key, named, order_classes
from narw_tf.data.clips import DataRequest
from narw_tf.data.folders import ClipFile
from narw_tf.errors import InputError

MIN_EXTRA_CLASS_CLIPS = 10

_DEFAULT_BACKGROUND = "background"


def choose_classes(
    folders: Collection[str],
    counts: Sequence[Counter[str]],
    request: DataRequest,
    *,
    has_unannotated: bool,
) -> tuple[str, ...]:
    """The background, the class of interest, and the other classes that have enough clips.

    Args:
        folders: The names of the class folders.
        counts: How often each label occurs, for the annotations and for each table of a database.
        request: The flags.
        has_unannotated: Whether background is cut from the rest of some recordings.
    """
    labels = [label for some in counts for label in some]
    names = _spellings([*folders, *labels])
    if len(names) < 2 and request.annotations and not (folders or has_unannotated):
        raise InputError(
            f"{request.annotations[0]} gives only {f'the class {names[0]}' if names else 'blanks'}"
            ", and says nothing of the audio between its rows; confirm some detections and reject "
            "others, or add clips with another --data"
        )
    positive = name_key(request.positive_class or "")
    backgrounds = [n for n in names if is_background_name(n) and name_key(n) != positive]
    # Ketos numbers its classes, which reads badly in a report.
    numbers = {"0", "1"} - {*folders, positive}
    if request.background_class:
        background = named("background_class", request.background_class, names)
    else:
        background = next((n for n in backgrounds if n not in numbers), _DEFAULT_BACKGROUND)
    calls = [name for name in names if is_call_name(name) and name != background]
    call = next((name for name in calls if name_key(name) == positive), next(iter(calls), None))
    if call in numbers and positive in ("", DEFAULT_LABEL):
        call = next((name for name in calls if name not in numbers), DEFAULT_LABEL)

    totals: Counter[str] = Counter()
    for some in counts:
        fixed = [*folders, *(name for name in names if name_key(name) == positive)]
        for label, name in _synonyms(some, background, call, fixed).items():
            totals[name] += some[label]
    ordered = order_classes(
        _spellings([*folders, *totals, *([background] if has_unannotated else [])]),
        request.positive_class,
        request.background_class,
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
    for label, name in _class_names(counts, class_names, source, notes).items():
        if name_key(name) in numbers:
            indices[label] = numbers[name_key(name)]
    if unused := [f"{label} ({n:,})" for label, n in counts.most_common() if label not in indices]:
        notes.append(
            f"Left out of {source} the label(s) {', '.join(unused[:10])}"
            f"{' and more' * (len(unused) > 10)}, which the model does not learn: a further class "
            f"needs {MIN_EXTRA_CLASS_CLIPS} training clips. --label_map merges labels."
        )
    return indices


def with_class_names(
    files: Sequence[ClipFile], class_names: tuple[str, ...], notes: list[str]
) -> list[ClipFile]:
    """Test folders may have other words for background and call than the model has."""
    folders = dict.fromkeys(file.class_name for file in files if file.split == "test")
    names = _class_names(folders, class_names, "the test folders", notes)
    return [replace(f, class_name=names.get(f.class_name, f.class_name)) for f in files]


def _class_names(
    labels: Collection[str], class_names: tuple[str, ...], source: str, notes: list[str]
) -> dict[str, str]:
    call = next((name for name in class_names[1:] if is_call_name(name)), None)
    names = _synonyms(labels, class_names[0], call, class_names)
    for label, name in names.items():
        note = f"The label {label} in {source} counts as {name}."
        if name_key(name) != name_key(label) and note not in notes:
            notes.append(note)
    return names


def _synonyms(
    labels: Collection[str], background: str, call: str | None, fixed: Iterable[str]
) -> dict[str, str]:
    """Every word for background is the background, and a source's one word for a call is that."""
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


def _spellings(names: Sequence[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())
