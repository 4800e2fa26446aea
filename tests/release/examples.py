"""The jobs behind the stored examples, and how to move those to another folder."""

import hashlib
import os
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

RELEASES = Path(__file__).parent / "stored"
FIRST, SECOND = "236b297", "bbe4e29"
SHARED = ("clips", "softmax")  # Stored with the first release, and used by the second too.
NEUTRAL_ROOT = "/examples"  # Stands in the stored files for the folder that holds them.
MODIFIED_NS = 1_700_000_000 * 10**9  # A scan knows a file by its size and time; git keeps no time.
DELETED = "mooring_20240506_060000.wav"  # Of the second release's scan. Only its clips are kept.

_TRAINING = "run --data={root}/clips --precision=float32 --batch_size=16"
_SOFTMAX = f"{_TRAINING} --backbone=compact --steps=84 --steps_per_epoch=80"
_QUERY = "--query={root}/clips/test/upcall/00.wav"
JOBS = {
    FIRST: {
        "softmax": _SOFTMAX,
        "killed": _SOFTMAX,
        "knn": f"{_TRAINING} --loss=triplet --backbone=compact_median --steps=10",
        "clusters": f"{_TRAINING} --loss=lmle --backbone=lenet --scenario=balanced_scratch "
        "--steps=4 --positives=12 --negatives=12 --clip_seconds=0.5",
        "detect": "detect {root}/recordings --model={root}/softmax --threshold=0 --timezone=-05:00",
        "bundled_scan": "detect {root}/recordings --timezone=-05:00",
        "search": "search {root}/recordings --model={root}/softmax --top=5 " + _QUERY,
        "evaluate_clips": "evaluate --model={root}/softmax --data={root}/clips",
        "evaluate_events": "evaluate --detections={root}/detect --annotations={root}/calls.csv "
        "--data={root}/recordings",
        "export": "export --model={root}/softmax --format=litert",
    },
    SECOND: {
        "field": f"{_TRAINING} --backbone=field --steps=80 --label_map=upcall=sweep",
        "detect": "detect {root}/recordings --model={root}/softmax --model={root}/field "
        "--threshold=upcall:0.05,sweep:0.5 --timezone=-05:00 --sensitivity_db=-170 --keep_removed",
        "bundled_scan": "detect {root}/recordings --timezone=-05:00",
        "moved_scan": "detect {root}/card --model={root}/softmax --threshold=0.5",
        "search": "search {root}/recordings --top=5 " + _QUERY,
        "adapted": "adapt {root}/detect",
        "adapted_scan": "detect {root}/recordings --model={root}/adapted --threshold=0",
        "report": "report {root}/detect",
    },
}


def arguments(release, job, root, output=None):
    """A job's command and its flags. Its output folder has the job's name, unless told."""
    words = [word.format(root=root) for word in JOBS[release][job].split()]
    return [*words, f"--output_dir={root / (output or job)}"]


def on_detection(log, refused_filename=None):
    """The flag for a program that adds each delivery to `log`, but refuses some of one file."""
    program = f"""
import json, sys
line = sys.stdin.readline()
call = json.loads(line)
if (call["filename"], call["label"]) == ({refused_filename!r}, "upcall") and call["score"] > 0.5:
    sys.exit(1)
with open({str(log)!r}, "a") as log:
    log.write(line)
"""
    script = log.with_suffix(".py")
    script.write_text(program, encoding="utf-8")
    return f"--on_detection={shlex.join([Path(sys.executable).as_posix(), script.as_posix()])}"


def unpack(release, target):
    """Copy a release's examples to `target`, with their audio and models where they expect them."""
    copy_examples(RELEASES / release, target, NEUTRAL_ROOT, target)
    if release != FIRST:
        for name in SHARED:
            copy_examples(RELEASES / FIRST / name, target / name, NEUTRAL_ROOT, target)
    return target


def copy_examples(source, target, old_root, new_root):
    """Copy the examples, as if they had been made in `new_root`."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*", "tensorboard"))
    old, new = Path(old_root).as_posix(), Path(new_root).as_posix()
    for path in list(target.rglob("*")):
        if path.suffix in (".json", ".csv", ".html", ".txt"):
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
        elif path.suffix == ".sqlite":
            _replace_in_database(path, old, new)
        elif path.suffix == ".wav":
            os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
        elif path.parent.name == "kept":
            _rename_kept_clips(path, new)
    return target


def _rename_kept_clips(path, root):
    """Their name holds a digest of the recording's path."""
    stem, _, ending = path.name.split(".", 2)
    digest = hashlib.sha256(os.fsencode(Path(f"{root}/recordings/{stem}.wav"))).hexdigest()[:12]
    path.rename(path.with_name(f"{stem}.{digest}.{ending}"))


def _replace_in_database(path, old, new):
    def moved(cell):
        if isinstance(cell, bytes) and cell.startswith(old.encode()):
            return cell.replace(old.encode(), new.encode())
        return cell.replace(old, new) if isinstance(cell, str) else cell

    columns = """
        SELECT owner.name, field.name FROM sqlite_master owner, pragma_table_info(owner.name) field
        WHERE owner.type = 'table'
    """
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.create_function("moved", 1, moved)
        database.execute("PRAGMA synchronous = OFF")
        for table, column in database.execute(columns).fetchall():
            database.execute(f"UPDATE {table} SET {column} = moved({column})")
        database.execute("VACUUM")  # Or the old text stays in free pages.
