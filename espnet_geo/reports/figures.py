"""What all figures share: colours that colour-blind readers tell apart, and saving."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_geo.files import replacing

if TYPE_CHECKING:  # matplotlib is slow to import, and planning a run draws nothing
    from matplotlib.figure import Figure

# Paul Tol's "muted" scheme.
COLOURS = (
    "#332288", "#CC6677", "#117733", "#88CCEE", "#882255",
    "#DDCC77", "#44AA99", "#AA4499", "#999933",
)  # fmt: skip
MARKERS = "os^DvPX<>"
GREY = "#777777"
_MARGIN = 0.1  # inches
# Without parse_math, a $ in a user's label would start a formula.
_STYLE = {"font.size": 9, "text.parse_math": False, "legend.frameon": False}
_STYLE["pdf.fonttype"] = 42  # TrueType, as publishers refuse Type 3 fonts
# So that equal figures are equal files.
_UNSTAMPED = {".png": {"Software": None}, ".pdf": {"CreationDate": None}}


def legend_keys(keys: Mapping[str, tuple[str, str]]) -> tuple[list[Any], list[str]]:
    """The arguments of `legend`, from each label's marker and colour."""
    from matplotlib.lines import Line2D

    return [Line2D([], [], marker=m, color=c, linestyle="") for m, c in keys.values()], list(keys)


@contextmanager
def figure(
    files: Sequence[Path], width: float, height: float, is_cropped: bool = True
) -> Iterator["Figure"]:
    """Sizes are in inches."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn = Figure((width, height), dpi=130, layout="constrained")
        yield drawn
        # Laying it out takes most of the time, so that is done once for all files.
        if is_cropped or len(files) > 1:
            drawn.draw_without_rendering()
            drawn.set_layout_engine("none")
        box = drawn.get_tightbbox().padded(_MARGIN) if is_cropped else None
        for path in files:
            with replacing(path) as scratch:
                drawn.savefig(scratch, bbox_inches=box, metadata=_UNSTAMPED[path.suffix])
