"""Which recording a name in a table, or the name of a table, stands for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from narw_tf.annotations.table import shown
from narw_tf.errors import InputError

_AUDIO_SUFFIX = re.compile(r"\.(wave?|rf64|w64|flac|aif[fc]?|ogg|mp3|sud)$", re.I)
_TABLE_ENDING = re.compile(
    r"(?:(?<=.)[._ -]+(?:table[._ ]?\d*|selections?|labels?|annotations?|raven|birdnet))$", re.I
)


def has_audio_suffix(name: str) -> bool:
    return _AUDIO_SUFFIX.search(name) is not None


def name_stem(name: str) -> str:
    """What all spellings of a recording's name share: no folder, letter case or audio suffix."""
    return _stem(_folded(name)[-1])


def table_stems(path: Path) -> list[str]:
    """`a.Table.1.selections.txt` may describe `a.Table.1.selections`, `a.Table.1` or `a`."""
    stems = [path.stem]
    while _TABLE_ENDING.search(stems[-1]):
        stems.append(_TABLE_ENDING.sub("", stems[-1]))
    return stems


def own_name(path: Path) -> str:
    """The table's stem, without the ending that Raven gives it."""
    return re.sub(r"(?i)(?<=.)(\.Table\.\d+)?\.selections$", "", path.stem)


def portable_names(names: Iterable[str]) -> dict[str, str]:
    """Forward slashes, and of an absolute path only as much as tells it from the others."""
    parts = {name: tuple(_split(name.strip())) for name in names}
    absolute = {name for name in parts if re.match(r"\s*([A-Za-z]:)?[/\\]", name)}
    paths = {parts[name] for name in absolute}
    tails = Counter(path[start:] for path in paths for start in range(len(path)))
    portable = {}
    for name, path in parts.items():
        unique = [start for start in range(len(path)) if tails[path[start:]] == 1]
        portable[name] = "/".join(path[max(unique, default=0) if name in absolute else 0 :])
    return portable


class NameIndex:
    """Finds recordings by name, whatever the letter case, the slashes or the audio suffix."""

    def __init__(
        self, recordings: Mapping[str, Path], copies: Mapping[str, str] | None = None
    ) -> None:
        self._originals = copies or {}
        self._paths = {key: _folded(str(Path(p).absolute())) for key, p in recordings.items()}
        self._keys = {key: _folded(key) for key in recordings}
        self._folders = {folder for parts in self._keys.values() for folder in parts[:-1]}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for key, parts in self._keys.items():
            self._by_stem[_stem(parts[-1])].append(key)

    def match(self, places: Mapping[str, str]) -> dict[str, str]:
        """Recordings by name, for one table. `places` says where each name is first used."""
        claims: dict[str, dict[str, int]] = defaultdict(dict)
        for name, place in places.items():
            key = self.find(name, place)
            if key:
                claims[key][name] = self._shared_folders(_folded(name), key)
        matched: dict[str, str] = {}
        for key, depths in claims.items():
            # With only site_b at hand, site_a/x.wav must not pass for site_b/x.wav.
            deepest = max(depths.values())
            kept = [name for name, n in depths.items() if n in (deepest, len(_folded(name)) - 1)]
            rivals = {_folded(name)[:-1]: name for name in kept if len(_folded(name)) - 1 > deepest}
            if len(rivals) > 1:
                first, second = list(rivals.values())[:2]
                raise InputError(
                    f"{places[second]}: both {shown(first)} and {shown(second)} could be the "
                    f"recording {key}; write the paths relative to the folder of recordings"
                )
            matched |= dict.fromkeys(kept, key)
        return matched

    def find(self, name: str, place: str) -> str | None:
        """The recording that a name stands for. `place` is for the error if several fit."""
        if name in self._keys:
            return name
        parts = _folded(name)
        scores = {
            key: (
                parts == self._keys[key],
                self._shared_folders(parts, key),
                parts[-1] == self._keys[key][-1],
                _common_tail(_split(name), _split(key)),  # For names that differ only in spelling.
            )
            for key in self._by_stem.get(_stem(parts[-1]), [])
            if not self._is_elsewhere(parts, key)
        }
        top = max(scores.values(), default=None)
        best = [key for key, score in scores.items() if score == top]
        if len({self._originals.get(key, key) for key in best}) > 1:
            raise InputError(
                f"{place}: {shown(_split(name)[-1])} could be {best[0]} or {best[1]}; name the "
                "recording with its folder and suffix in a filename column"
            )
        return best[0] if best else None

    def _shared_folders(self, parts: tuple[str, ...], key: str) -> int:
        """How many folders agree, counting up from the file."""
        return max(
            _common_tail(parts[:-1], own[:-1]) for own in (self._keys[key], self._paths[key])
        )

    def _is_elsewhere(self, parts: tuple[str, ...], key: str) -> bool:
        """Whether a name points into another of the recordings' folders."""
        depth = self._shared_folders(parts, key) + 2
        if depth > min(len(parts), len(self._keys[key])):
            return False
        return parts[-depth] in self._folders and parts[-depth] not in self._keys[key]


def _common_tail(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _split(name: str) -> list[str]:
    name = name.encode(errors="backslashreplace").decode()  # As bytes that are no text get written.
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name))
    return [part for part in parts if part not in ("", ".")] or [name]


def _folded(name: str) -> tuple[str, ...]:
    parts = _split(unicodedata.normalize("NFKC", name.strip()).casefold())
    return tuple(" ".join(part.split()) for part in parts)


def _stem(file_name: str) -> str:
    return _AUDIO_SUFFIX.sub("", file_name)
