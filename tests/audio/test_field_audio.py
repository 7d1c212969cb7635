"""Recordings as they come from the field, through each way that the package reads audio."""

import numpy as np
import pytest
import soundfile
import soxr

from espnet_geo.audio import reading, vad
from espnet_geo.audio.level import samples_within_range
from espnet_geo.errors import InputError
from espnet_geo.transcription.inputs import find_recordings
from tests.audio.media import RATE, encode, hiss, likeness, talk
from tests.helpers import read_corpus, seeds


def whole(path, channel=None):
    with reading.whole_recording(path, path.parent, channel) as sounds:
        return sounds[channel].read(0, sounds[channel].size)


def utterance(path):
    with reading.seekable(path) as sound:
        return samples_within_range(reading.read_stretch(sound, RATE), RATE)


def in_a_corpus(path):
    (manifest := path.with_name("m.csv")).write_text(f"audio,text,speaker\n{path.name},ja,s\n")
    [turn] = read_corpus(manifest)
    return samples_within_range(soundfile.read(turn.audio, dtype="float32")[0], RATE)


def assert_heard(path, *stretches, least=0.9, lag=0.03):
    """Each stretch is a piece of speech, and the time at which it must be heard."""
    for read in (whole, utterance, in_a_corpus):
        heard = read(path)
        for said, at in stretches or [(talk(), 0)]:
            assert likeness(heard, said, at, lag) > least, (read.__name__, at)
        assert 0.01 < heard.std() < 0.3, read.__name__


def wav(tmp_path, *channels, subtype="FLOAT", name="a.wav"):
    soundfile.write(tmp_path / name, np.stack(channels, axis=1), RATE, subtype)
    return tmp_path / name


def part(start, end, number=0):
    return talk(number)[start * RATE : end * RATE]


def only(start, end, number=0):
    return np.pad(part(start, end, number), (start * RATE, (12 - end) * RATE))


HUM = 0.5 * np.sin(2 * np.pi * 50 * np.arange(12 * RATE) / RATE).astype("f")
TIMECODE = 0.5 * np.sign(hiss(1)[::8]).repeat(8)
CHANNELS = {
    "inverted": lambda x: (x, -x),
    "inverted and weaker": lambda x: (x + hiss(0.002), -0.8 * x),
    "inverted and late": lambda x: (x, -np.roll(x, 1)),
    "turning over at a splice": lambda x: (x, x * np.repeat([1, -1], 6 * RATE)),
    "first dead": lambda x: (0 * x, x),
    "hiss beside faint speech": lambda x: (hiss(0.2), x / 30),
    "hum": lambda x: (x, HUM),
    "timecode": lambda x: (TIMECODE, x / 4),
    "a noisy copy": lambda x: (x + hiss(0.1), x),
    "centre of six": lambda x: (hiss(0.05), hiss(0.05, seed=1), x, HUM, 0 * x, 0 * x),
    "two of four inverted": lambda x: (x, -x, -x, x),
    "last of twelve": lambda x: (*[0 * x] * 11, x),
}


@pytest.mark.parametrize("case", CHANNELS)
def test_no_mix_of_channels_loses_the_speech(tmp_path, case):
    channels = CHANNELS[case](talk())
    assert_heard(wav(tmp_path, *channels), least=0.95)
    from_array = reading.as_samples(np.stack(channels), RATE, RATE)
    assert likeness(from_array, talk(), 0) > 0.95


@pytest.mark.parametrize(("crosstalk", "gain"), [(0, 1), (0.1, 1), (0, 0.02), (0.1, -0.5)])
def test_each_speakers_own_microphone_is_kept(tmp_path, crosstalk, gain):
    anna, bert = only(0, 6), only(6, 12, 1)
    late = [np.roll(x, 60) * crosstalk for x in (anna, bert)]
    path = wav(tmp_path, anna + late[1] + hiss(1e-4), gain * (bert + late[0] + hiss(1e-4, seed=2)))
    assert_heard(path, (part(0, 6), 0), (part(6, 12, 1), 6))
    first, second = np.split(whole(path), 2)
    assert 0.5 < first.std() / second.std() < 2


def test_two_talks_at_once_are_refused_by_name_and_can_be_chosen(tmp_path):
    stereo, film = wav(tmp_path, talk(0), talk(1)), encode(tmp_path / "b.mkv", talk(0), talk(1))
    for read in (whole, utterance, in_a_corpus):
        with pytest.raises(InputError, match="channel 1 and channel 2 hold different speech"):
            read(stereo)
        with pytest.raises(InputError, match=r"\(sound track 1\) and channel 2 \(sound track 2"):
            read(film)
    for path in (stereo, film):
        assert likeness(whole(path, channel=2), talk(1), 0) > 0.9


@pytest.mark.parametrize(
    "tracks",
    [
        lambda x: (0 * x, x),
        lambda x: (np.zeros((len(x), 2)), 0 * x, np.stack([x, -x], axis=1)),
        lambda x: (hiss(0.1), x),
        lambda x: (x, HUM[: 5 * RATE]),
        lambda x: (x, np.roll(x, 24)),
    ],
)
def test_the_track_with_the_speech_is_taken(tmp_path, tracks):
    assert_heard(encode(tmp_path / "a.mp4", *tracks(talk()), video=True))


@pytest.mark.parametrize(
    ("gain", "offset", "subtype", "name"),
    [
        (30, 0, "FLOAT", "a.wav"),
        (32768, 0, "FLOAT", "a.wav"),
        (1e-7, 0, "DOUBLE", "a.w64"),
        (0.003, 0, "PCM_24", "a.wav"),
        (0.003, 0.1, "PCM_24", "a.flac"),
        (0.001, 0, "PCM_32", "a.aiff"),
        (0.01, 0, "PCM_16", "a.wav"),
        (5, 0, "FLOAT", "a.caf"),
    ],
)
def test_any_level_is_brought_to_the_usual_one(tmp_path, gain, offset, subtype, name):
    path = wav(tmp_path, gain * talk() + offset, subtype=subtype, name=name)
    assert_heard(path, least=0.999)


def test_a_test_tone_before_faint_speech_does_not_set_the_level(tmp_path):
    tone = 0.9 * np.sin(2 * np.pi * 1000 * np.arange(5 * RATE) / RATE)
    heard = whole(wav(tmp_path, np.concatenate([tone, talk() / 300])))[5 * RATE :]
    assert heard.std() == pytest.approx(whole(wav(tmp_path, talk())).std(), rel=0.2)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 10_000_000])
@pytest.mark.parametrize(("channels", "subtype"), [(1, "PCM_16"), (2, "PCM_24"), (1, "FLOAT")])
def test_a_wav_whose_header_was_never_finished_is_read_whole(tmp_path, size, channels, subtype):
    data = bytearray((path := wav(tmp_path, *[talk()] * channels, subtype=subtype)).read_bytes())
    at = data.index(b"data") + 4
    data[4:8] = data[at : at + 4] = size.to_bytes(4, "little")
    path.write_bytes(data)
    assert_heard(path, least=0.999)
    assert len(utterance(path)) == len(in_a_corpus(path)) == len(talk())


def test_a_flac_that_was_cut_short_is_refused_where_it_lacks_speech(tmp_path):
    data = (path := wav(tmp_path, talk(), subtype="PCM_16", name="a.flac")).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(InputError, match=r"a\.flac"):
        utterance(path)


CONTAINERS = [
    ("a.mp4", "aac", None),
    ("a.mov", "pcm_s16le", None),
    ("a.mkv", "libopus", None),
    ("a.MTS", "ac3", "mpegts"),
    ("a.3gp", "aac", None),
    ("a.mkv", "flac", None),
]


@pytest.mark.parametrize(("name", "codec", "form"), CONTAINERS)
def test_sound_that_starts_late_keeps_the_films_clock(tmp_path, name, codec, form):
    path = encode(tmp_path / name, talk(), codec=codec, form=form, start=5, video=True)
    assert_heard(path, (talk(), 5), lag=0.05)


@pytest.mark.parametrize(("name", "codec", "form"), [c for c in CONTAINERS if c[0] != "a.mov"])
def test_a_gap_in_the_sound_stays_a_gap(tmp_path, name, codec, form):
    path = encode(tmp_path / name, talk(), codec=codec, form=form, gap=(6, 6), video=True)
    assert_heard(path, (part(0, 5), 0), (part(7, 12), 13), lag=0.05)


@pytest.mark.parametrize("junk", ["zeros", "random"])
@pytest.mark.parametrize("kind", ["CONSTANT", "VARIABLE", "a.aac", "a.ac3", "a.opus", "a.flac"])
def test_damaged_frames_do_not_move_what_follows(tmp_path, kind, junk):
    if kind.isupper():
        samples, path = soxr.resample(talk(), RATE, 44100), tmp_path / "a.mp3"
        soundfile.write(path, samples, 44100, bitrate_mode=kind, compression_level=0.5)
    else:
        codec = {"a.aac": "aac", "a.ac3": "ac3", "a.opus": "libopus", "a.flac": "flac"}[kind]
        path = encode(tmp_path / kind, talk(), codec=codec)
    data = bytearray(path.read_bytes())
    start, size = len(data) // 4, len(data) // 3
    data[start : start + size] = (
        bytes(size) if junk == "zeros" else np.random.default_rng(0).bytes(size)
    )
    path.write_bytes(data)
    # Bare AAC records no length, so the lost time follows from its varying bit rate.
    assert_heard(path, (part(9, 11), 9), least=0.8, lag=0.3 if kind == "a.aac" else 0.05)


@pytest.mark.parametrize(
    ("codec", "form"), [("libmp3lame", "mp3"), ("mp2", "mpegts"), ("aac", "adts")]
)
def test_files_that_were_joined_play_on_with_another_rate_and_layout(tmp_path, codec, form):
    first = encode(tmp_path / "1", part(0, 6), codec=codec, form=form)
    stereo = np.stack([part(6, 12)] * 2, axis=1)
    second = encode(tmp_path / "2", stereo, codec=codec, form=form, rate=32000)
    cover = b"ID3\3\0\0\0\4\0\0" + bytes(65536) if form != "mpegts" else b""
    (path := tmp_path / "both").write_bytes(first.read_bytes() + cover + second.read_bytes())
    assert_heard(path, (part(0, 5), 0), (part(7, 11), 7), least=0.85, lag=0.15)


@pytest.mark.parametrize(
    ("name", "codec", "form"),
    [
        ("a.mp3", "aac", "adts"),
        ("a.mp3", "aac", "mp4"),
        ("a.wav", "libmp3lame", "mp3"),
        ("a.wav", "libmp3lame", "wav"),
        ("a.wav", "libopus", "webm"),
        ("a.m4a", "alac", "ipod"),
        ("a.MTS", "ac3", "mpegts"),
        ("a.3gp", "aac", "3gp"),
        ("a.VOB", "mp2", "vob"),
        ("a.wv", "wavpack", "wv"),
        ("tape 3", "pcm_s16be", "au"),
        ("FILE0001.CHK", "pcm_mulaw", "wav"),
        ("http:a.wav", "flac", "flac"),
    ],
)
def test_a_file_is_found_and_read_by_its_content(tmp_path, name, codec, form):
    path = encode(tmp_path / name, talk(), codec=codec, form=form)
    (tmp_path / "notes.docx").write_bytes(np.random.default_rng(0).bytes(50_000))
    assert [recording.audio for recording in find_recordings([tmp_path])] == [path]
    assert_heard(path, lag=0.05)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff"])
def test_seeking_gives_the_samples_that_libsndfile_gives(tmp_path, name):
    path, rng = wav(tmp_path, talk(), subtype="PCM_16", name=name), np.random.default_rng(0)
    expected = soundfile.read(path, dtype="float32")[0]
    with reading.seekable(path) as sound:
        for first, last in [(0, sound.size), *np.sort(rng.integers(sound.size, size=(40, 2)))]:
            assert np.array_equal(sound.read(int(first), int(last)), expected[first:last])


def speech_times(path):
    with reading.whole_recording(path, path.parent) as sounds:
        return vad.find_speech([sounds[None]], (0, sounds[None].seconds), 15)[0]


@pytest.mark.parametrize("seed", seeds(6, 16))
def test_gain_polarity_and_container_change_neither_the_speech_nor_its_times(tmp_path, seed):
    rng = np.random.default_rng(seed)
    said = np.concatenate(
        [part(0, 3, seed % 2), hiss(1e-4, 2), part(5, 9, seed % 2), hiss(1e-4, 1)]
    )
    clean = wav(tmp_path, said, name="clean.wav")
    signs = rng.choice([-1, 1], rng.integers(1, 4))
    gain = 10 ** (rng.uniform(-70, 40) / 20)
    exact = wav(
        tmp_path, *np.outer(gain * signs, said), name=rng.choice(["a.wav", "a.caf", "a.au"])
    )
    np.testing.assert_allclose(whole(exact), whole(clean), atol=1e-5)
    assert speech_times(exact) == speech_times(clean) != []

    name, codec, form = CONTAINERS[rng.integers(len(CONTAINERS))]
    track = np.outer(said, signs[:2]) * 10 ** (rng.uniform(-25, 0) / 20)
    coded = encode(tmp_path / name, track, codec=codec, form=form, video=bool(rng.integers(2)))
    assert likeness(whole(coded), whole(clean), 0, lag=0.05) > 0.95
    assert whole(coded).std() == pytest.approx(whole(clean).std(), rel=0.1)
    # A lossy codec may lengthen a brief pause, so that one stretch becomes two that touch.
    edges = [
        [t for t in np.ravel(own) if list(np.ravel(own)).count(t) == 1]
        for own in map(speech_times, (coded, clean))
    ]
    np.testing.assert_allclose(*edges, atol=0.1)
