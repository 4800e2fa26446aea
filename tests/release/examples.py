"""The jobs behind the stored examples, and how to move those to another folder."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

RELEASES = Path(__file__).parent / "stored"
NEUTRAL_ROOT = "/examples"  # Stands in the stored files for the folder that holds them.
MODIFIED_NS = 1_700_000_000 * 10**9  # A scan knows a file by its size and time; git keeps no time.

_TRAINING = "run --data={root}/clips --precision=float32 --batch_size=16"
_SOFTMAX = f"{_TRAINING} --backbone=compact --steps=84 --steps_per_epoch=80"
JOBS = {
    "softmax": _SOFTMAX,
    "killed": _SOFTMAX,
    "knn": f"{_TRAINING} --loss=triplet --backbone=compact_median --steps=10",
    "clusters": f"{_TRAINING} --loss=lmle --backbone=lenet --scenario=balanced_scratch --steps=4 "
    "--positives=12 --negatives=12 --clip_seconds=0.5",
    "detect": "detect {root}/recordings --model={root}/softmax --threshold=0 --timezone=-05:00",
    "search": "search {root}/recordings --model={root}/softmax --top=5 "
    "--query={root}/clips/test/upcall/00.wav",
    "evaluate_clips": "evaluate --model={root}/softmax --data={root}/clips",
    "evaluate_events": "evaluate --detections={root}/detect --annotations={root}/calls.csv "
    "--data={root}/recordings",
    "export": "export --model={root}/softmax --format=litert",
}


def arguments(job, root, output=None):
    """A job's command and its flags. Its output folder has the job's name, unless told."""
    words = [word.format(root=root) for word in JOBS[job].split()]
    return [*words, f"--output_dir={root / (output or job)}"]


def copy_examples(source, target, old_root, new_root):
    """Copy the examples, as if they had been made in `new_root`."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*", "tensorboard"))
    old, new = str(old_root), str(new_root)
    for path in target.rglob("*"):
        if path.suffix in (".json", ".csv", ".html", ".txt"):
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
        elif path.suffix == ".sqlite":
            _replace_in_database(path, old, new)
        elif path.suffix == ".wav":
            os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
    return target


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
