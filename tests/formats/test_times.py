from random import Random

import pytest

from espnet_geo.errors import InputError
from espnet_geo.formats.times import parse_times


def test_any_supported_notation_reads_back_to_its_value():
    rng = Random(0)
    for _ in range(3000):
        ms = rng.randrange(10 ** rng.randint(1, 7))
        h, m, s = ms // 3_600_000, ms // 60_000 % 60, ms % 60_000 / 1000
        forms = [
            f"{ms / 1000}",
            f"{ms / 1000:.3f} s",
            f"{ms / 1000:.7e}",
            f"{60 * h + m}:{s:06.3f}",
            f"{h:02d}:{m:02d}:{s:06.3f}",
            f"{h}h{m:02d}m{s}s",
            f"{60 * h + m}'{s}\"",
            f"{ms} ms",
            f"{ms / 1000:,.3f}",
        ]
        text = rng.choice(forms)
        text = rng.choice([text, text.translate(str.maketrans(".,", ",."))])
        assert parse_times(text, text) == pytest.approx((ms / 1000,) * 2, abs=1e-6), text
        in_ms = rng.choice([f"{ms}", f"{ms:,}", f"{ms}.0", f"{ms:,}".replace(",", " ")])
        assert parse_times(in_ms, "", 0.001)[0] == pytest.approx(ms / 1000), in_ms


@pytest.mark.parametrize(
    "cell",
    ["1_0", "nan", "inf", "1:75", "1:75:00", "0:01:23:12", "1.2.3", "1-5", "ca. 5", "5?", "1e999"],
)
def test_a_time_is_read_in_full_or_refused(cell):
    for times in ((cell, ""), ("0", cell)):
        with pytest.raises(InputError, match="must be seconds"):
            parse_times(*times)
