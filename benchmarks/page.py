"""The page with 100 hours of text, in Chromium."""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from random import Random

from playwright.sync_api import sync_playwright

import espnet_geo
from benchmarks.measure import seconds_taken
from espnet_geo.formats.annotation import Segment, Word
from espnet_geo.transcription.folder import OutputFolder
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.page import as_page

HOURS, TURN_SECONDS, TURN_WORDS = 100, 10, 25
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def hour(number: int) -> Interview:
    rng, segments = Random(number), []
    for start in range(0, 3600, TURN_SECONDS):
        texts = [f"woord{rng.randrange(5000)}" for _ in range(TURN_WORDS)]
        words = [Word(w, start + 0.4 * n, start + 0.4 * n + 0.3, 0.9) for n, w in enumerate(texts)]
        segments.append(Segment(start, start + TURN_SECONDS, " ".join(texts), words=words))
    return Interview(f"tape{number}", Path(f"tape{number}.wav"), 3600, [], segments, {})


def main() -> None:
    bundle, interviews = espnet_geo.load("openai/whisper-tiny").bundle, [*map(hour, range(HOURS))]
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        with OutputFolder.owned(Path(work)) as folder:
            path = folder.write("index", ".html", as_page(interviews, {}, bundle, None, folder))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_context(offline=True).new_page()
        print(f"{path.stat().st_size / 1e6:.0f} MB")
        print(f"Opening: {seconds_taken(partial(page.goto, path.as_uri())):.2f} s")
        for query in ("woord1", "woord4999"):
            search = partial(page.locator("#search").fill, query)
            print(f"Searching for {query}: {seconds_taken(search):.2f} s")


if __name__ == "__main__":
    main()
