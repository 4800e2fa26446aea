"""Bringing in the verdicts from a colleague's folder, which is left as it is."""

import os
from pathlib import Path

from narw_tf.annotations.names import NameIndex
from narw_tf.errors import InputError
from narw_tf.review import verdicts
from narw_tf.review.locations import namesakes, noted_path
from narw_tf.review.review import Review
from narw_tf.review.store import STORE_FILE, Store, Verdict
from narw_tf.review.tables import REVIEWED_FILE, restore_verdicts


def merge(review: Review, folder: Path) -> int:
    """Store another folder's verdicts and audits beside those of a review, and count the new ones.

    Of one reviewer's verdicts on a call the later stands, so merging again changes nothing.
    Verdicts without a reviewer's name get the other folder's.

    Raises:
        InputError: If the folder holds no verdicts, or they are about other recordings.
    """
    if not any((folder / name).is_file() for name in (STORE_FILE, REVIEWED_FILE)):
        raise InputError(
            f"--merge={folder} holds no {STORE_FILE} or {REVIEWED_FILE}; give the folder that your "
            "colleague has reviewed"
        )
    store = Store(folder, as_copy=True)
    restore_verdicts(folder, store)
    theirs, recordings = store.verdicts(), review.scan.recordings
    names = _own_names(review, folder, {each.filename for each in theirs} | _audited(store))
    theirs = [each._replace(filename=names[each.filename]) for each in theirs]
    if theirs and not any(each.filename in recordings for each in theirs):
        raise InputError(
            f"the verdicts in {folder} are about other recordings, such as {theirs[0].filename}; "
            f"merge a review of those that {review.folder} was scanned from"
        )
    for name, judged, scanned in namesakes(theirs, recordings):
        raise InputError(
            f"the verdicts on {name} in {folder} are about {judged}, which holds other sound than "
            f"{scanned}; merge a review of the same recordings"
        )
    parts = Path(os.path.relpath(folder.resolve(), review.folder.resolve())).parts
    unnamed = "/".join(part for part in parts if part != "..") or folder.resolve().name
    # A folder that began as a copy of this one holds these under no name, or under another.
    known = {(each.key, each.stamp_us, each.verdict) for each in review.store.history()}
    stamps_us = {(each.key, each.reviewer): each.stamp_us for each in review.store.verdicts()}
    new = []
    for each in _on_own_calls(review, theirs):
        each = each._replace(reviewer=each.reviewer or unnamed)
        is_later = each.stamp_us > stamps_us.get((each.key, each.reviewer), -1)
        if is_later and (each.key, each.stamp_us, each.verdict) not in known:
            stamps_us[each.key, each.reviewer] = each.stamp_us
            recording = recordings.get(each.filename)
            new.append(each._replace(path=noted_path(recording)) if recording else each)
    review.store.record(new)
    audits = store.audits().items()
    review.store.record_audits({(names[k[0]], *k[1:]): by or unnamed for k, by in audits})
    return len(new)


def _audited(store: Store) -> set[str]:
    return {filename for filename, *_ in store.audits()}


def _own_names(review: Review, folder: Path, filenames: set[str]) -> dict[str, str]:
    """The colleague may have scanned the same files from another folder."""
    paths = {name: each.path for name, each in review.scan.recordings.items()}
    matches = NameIndex(paths).match(dict.fromkeys(sorted(filenames), str(folder)))
    return {name: matches.get(name, name) for name in filenames}


def _on_own_calls(review: Review, theirs: list[Verdict]) -> list[Verdict]:
    """Another model's window, or a box of their own, lies a little apart from the one here."""
    own = {each.key: each for each in review.store.verdicts()}
    keys, scores, moved = verdicts.keys_of(review.rows), review.rows["score"].tolist(), list(theirs)
    for index, row in verdicts.same_sounds(verdicts.as_frame(theirs), review.rows).items():
        call = own.get(keys[row]) or Verdict(*keys[row])._replace(score=scores[row])
        said = ("verdict", "reviewer", "other_label", "note", "stamp_us")
        moved[index] = call._replace(**{name: getattr(theirs[index], name) for name in said})
    return moved
