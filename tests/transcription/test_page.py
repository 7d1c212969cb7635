"""The page, in Chromium with no network."""

import shutil
from dataclasses import replace
from random import Random

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.page import QUIET
from espnet_geo.formats.annotation import Segment, Word
from espnet_geo.transcription.folder import OutputFolder
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.page import as_page
from tests.audio.media import encode
from tests.helpers import write_audio
from tests.transcription.test_cutting import RTTM

MARKUP = "</script><img src=x onerror=alert(1)>&amp;<!--"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is absent")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda own: own.url.startswith(("file:", "data:")) or faults.append(own.url))
    yield page
    context.close()
    assert faults == []


def segment(start, speaker, text, unsure=()):
    texts = text.split()
    words = [
        Word(w, start + n, start + n + 1, 0.2 if w in unsure else 0.9) for n, w in enumerate(texts)
    ]
    return Segment(start, start + len(words), text, speaker=speaker, words=words)


@pytest.fixture
def show(page, bundle, tmp_path):
    def open_page(**segments):
        audio = write_audio(tmp_path / "tape #1.wav", 30)
        interviews = [Interview(name, audio, 30, [], own, {}) for name, own in segments.items()]
        with OutputFolder.owned(tmp_path / "out") as folder:
            path = folder.write("index", ".html", as_page(interviews, {}, bundle, None, folder))
        page.goto(path.as_uri())

    return open_page


@pytest.fixture
def two(show):
    first = [segment(1, "Anna", "één oud huis", ["oud"]), segment(10, "Bert", "en toen wat")]
    second = [
        segment(2, "Carl", "het oude Huis stond leeg"),
        replace(segment(9, "Carl", "ja"), doubt="noisy"),
    ]
    show(first=first, second=second)


def playback(page):
    page.wait_for_function("() => document.querySelector('audio').readyState > 1")
    return page.evaluate(
        "() => { const a = document.querySelector('audio'); return [a.currentTime, a.paused] }"
    )


def test_a_click_plays_from_its_word_and_the_mark_follows(page, two):
    page.get_by_text("toen", exact=True).click()
    seconds, paused = playback(page)
    assert (11 <= seconds < 13, paused) == (True, False)
    expect(page.locator(".playing")).to_have_text("wat")


def test_search_covers_every_recording_whatever_the_case_and_accents(page, two):
    page.locator("#search").fill("HUIS")
    expect(page.locator(".found")).to_have_text(["huis", "Huis"])
    page.locator("#search").fill("een oud")
    expect(page.locator(".found")).to_have_text(["één", "oud"])
    page.locator("#search").fill("stond")
    page.get_by_role("link", name="second").click()
    expect(page.locator("#status")).to_have_text("2 segments in second")


def test_filters_show_one_speaker_or_what_is_doubtful(page, two):
    page.locator("#speaker").select_option("Bert")
    expect(page.locator(".word")).to_have_text(["en", "toen", "wat"])
    page.locator("#speaker").select_option("")
    page.locator("#doubtful").check()
    expect(page.locator("#rows .unsure")).to_have_text(["oud"])
    expect(page.locator(".row")).to_have_count(1)
    page.locator("#recording").select_option(index=1)
    expect(page.locator(".row em")).to_have_text(["noisy"])


def test_the_keyboard_alone_finds_and_plays_a_word(page, two):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(".word:focus").count():
            break
    for key in ("ArrowDown", "ArrowRight", "ArrowRight", "Enter", " "):
        page.keyboard.press(key)
    seconds, paused = playback(page)
    assert (12 <= seconds < 14, paused) == (True, True)
    page.keyboard.type("/leeg\n")
    expect(page.locator(".word:focus")).to_have_text("het")


def test_markup_stays_text(page, show):
    show(**{MARKUP: [segment(0, MARKUP, MARKUP)]})
    expect(page.locator(".row > div").nth(1)).to_have_text(MARKUP)
    expect(page.locator(".row > div").nth(2)).to_have_text(MARKUP)
    page.locator("#search").fill("<img")
    expect(page.get_by_role("link")).to_have_text(MARKUP)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


@pytest.mark.parametrize("name", ["één #2.wav", "film.MTS"])
def test_the_map_leads_to_a_transcript_that_plays_after_a_move(
    page, record, transcribe, speech, tmp_path, name
):
    record("work/in/a.wav", (3,))
    audio = record("work/in/één #2.wav")
    if name == "film.MTS":  # which no browser plays
        import soundfile

        encode(audio.with_name(name), soundfile.read(audio)[0], codec="ac3", form="mpegts")
        audio.unlink()
    audio.with_name(name).with_suffix(".rttm").write_text(RTTM)
    transcribe(tmp_path / "work/in", tmp_path / "work/out")
    page.goto(((tmp_path / "work").rename(tmp_path / "moved") / "out/index.html").as_uri())
    page.locator("#map a[title$='Bert']").dispatch_event("click")
    expect(page.locator("#status")).to_have_text(f"1 segments in {name[:-4]}")
    page.locator(".word").first.click()
    assert 4 <= playback(page)[0] < 7


def test_a_hundred_hours_are_searched_whole_and_drawn_in_part(page, show):
    rng, lexicon = Random(0), [f"woord{n}" for n in range(5000)]
    turns = [segment(10 * n, "AB"[n % 2], " ".join(rng.choices(lexicon, k=25))) for n in range(360)]
    show(**{f"r{n}": turns for n in range(99)}, last=[*turns, segment(3600, "A", "zeldzaam")])
    page.locator("#search").fill("zeldzaam")
    expect(page.locator(".found")).to_have_count(1)
    page.locator("#search").fill("woord")
    expect(page.locator("#status")).to_have_text("36000 segments in all recordings")
    assert page.locator(".row").count() <= 400
