"""The name of each recording's outputs: the same in every run, and for no two alike."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count
from pathlib import Path

from espnet_geo.corpus.drafts import LATER_DRAFT
from espnet_geo.files import digest, read_state, write_text
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text
from espnet_geo.transcription.inputs import Recording


class Names:
    def __init__(self, index: Path, sha256_of: Callable[[str], str | None]) -> None:
        """`sha256_of` gives that of the audio that was transcribed under a name, if any was."""
        self._index, self._sha256_of = index, sha256_of
        # By name: the audio's path and size.
        self.owners: dict[str, tuple[str, int]] = read_state(index)
        self._taken = {name.casefold(): name for name in self.owners}
        self._numbers = defaultdict[Path, Iterator[int]](lambda: count(2))

    def assign(self, recordings: Sequence[Recording]) -> dict[str, str]:
        """Set each `output_name`. Returns the earlier name of each that was renamed."""
        by_audio = {audio: name for name, (audio, _) in self.owners.items()}
        # Their audio has moved, or is on a card that is not here now.
        absent = (name for audio, name in by_audio.items() if not os.path.exists(audio))
        by_size = group_by(absent, lambda name: self.owners[name][1])
        by_content = cache(lambda size: {self._sha256_of(name): name for name in by_size[size]})
        renamed: dict[str, str] = {}
        for recording in recordings:
            owner = audio, size = str(recording.audio), recording.audio.stat().st_size
            name = by_audio.get(audio)
            if not name and size in by_size:
                name = by_content(size).pop(digest(recording.audio), None)
                if name and Path(self.owners[name][0]).name != recording.audio.name:
                    earlier, name = name, self._free_name(recording, name)
                    self.owners[earlier] = owner  # for its corrected files
                    renamed |= {name: earlier} if name != earlier else {}
            recording.output_name = name = name or self._free_name(recording)
            self.owners.pop(name, None)  # of two names for one recording, the last one counts
            self.owners[name], self._taken[name.casefold()] = owner, name
        write_text(self._index, json.dumps(self.owners))
        return renamed

    def _choices(self, recording: Recording) -> Iterator[object]:
        plain, audio = recording.name, recording.audio
        other = Path(self.owners.get(str(plain), ("/",))[0])
        is_twin = other.parent == audio.parent and other.exists()  # it differs only in its suffix
        if is_twin or LATER_DRAFT.search(str(plain)):
            yield f"{plain}{audio.suffix}"
        yield from (plain, audio.parent.name / plain, f"{plain}{audio.suffix}")
        yield from (f"{plain}-{number}" for number in self._numbers[plain])

    def _free_name(self, recording: Recording, own: str | None = None) -> str:
        def is_free(name: str) -> bool:
            if name == own or name not in self.owners:
                return True
            return not (os.path.exists(self.owners[name][0]) or self._sha256_of(name))

        choices = (clean_text(str(choice)) for choice in self._choices(recording))
        return next(filter(is_free, (self._taken.get(name.casefold(), name) for name in choices)))
