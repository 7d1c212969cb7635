"""The reader of each format of annotations."""

from pathlib import Path

from espnet_geo.formats.annotation import Annotation
from espnet_geo.formats.elan import read_elan
from espnet_geo.formats.folia import read_folia
from espnet_geo.formats.plain import read_plain
from espnet_geo.formats.rttm import read_rttm
from espnet_geo.formats.textgrid import read_textgrid


def read_annotations(
    path: Path, layer: str | None = None, with_empty: bool = False
) -> list[Annotation]:
    """One for each recording in the file. `layer` is FoLiA's, and `with_empty` is for ELAN."""
    match path.suffix.lower():
        case ".xml":
            return read_folia(path, layer)
        case ".eaf":
            return [read_elan(path, with_empty)]
        case ".rttm":
            return read_rttm(path)
        case ".txt":
            return [read_plain(path)]
    return [read_textgrid(path)]
