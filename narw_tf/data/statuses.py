"""Telling the user which files were not in order."""

from collections.abc import Mapping

_MEANINGS = {
    "truncated": "they end early, and the audio that is there is used",
    "header_repaired": "they state a wrong length or none, and all their audio is used",
    "too_short": "they are shorter than a clip, and are left out with their annotations",
    "unreadable": "they are left out",
}
_NAMES_SHOWN = 5


def status_notes(statuses: Mapping[str, str]) -> list[str]:
    """One note for each status but `ok`, given the status of each file name."""
    notes = []
    for status, meaning in _MEANINGS.items():
        if names := [name for name, its_status in statuses.items() if its_status == status]:
            shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
            notes.append(f"{len(names):,} file(s) have the status {status} ({shown}): {meaning}.")
    return notes
