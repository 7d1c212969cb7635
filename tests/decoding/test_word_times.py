from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

import espnet_geo
from espnet_geo.bundle import Bundle
from espnet_geo.decoding import forced
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.decoding.word_times import first_frames
from tests.helpers import noise, random_backbone
from tests.transcription.spoken import ENGLISH, spoken_words


@pytest.mark.parametrize("seed", range(20))
def test_the_path_is_the_best_of_all(seed):
    scores = np.random.default_rng(seed).normal(size=(1 + seed % 4, 8))

    def total(firsts):
        return sum(
            row[a:b].sum() for row, (a, b) in zip(scores, pairwise([*firsts, 8]), strict=True)
        )

    paths = ((0, *later) for later in combinations(range(1, 8), len(scores) - 1))
    assert tuple(first_frames(scores)) == max(paths, key=total)


def test_more_tokens_than_frames_stay_in_order():
    firsts = first_frames(np.random.default_rng(0).random((9, 3)))
    assert (np.diff(firsts) >= 0).all()
    assert firsts.max() <= 3


@pytest.mark.parametrize("beam_size", [1, 3])
@torch.inference_mode()
def test_the_trace_of_a_search_is_transformers_attention(toy, beam_size):
    from transformers import WhisperForConditionalGeneration

    recognizer = espnet_geo.load(toy, language="nl", beam_size=beam_size, penalty=1)
    backbone, speech = recognizer.bundle.backbone, [noise(2), noise(3, 1)]
    backbone.alignment_heads = [(0, 1), (1, 0)]
    [batch] = recognizer.encode(speech, None, {})
    found = recognizer._search(batch.encoded, batch.model, recognizer.options, timed=True)
    model = WhisperForConditionalGeneration.from_pretrained(toy, attn_implementation="eager")
    for (nbest, decoder, row), encoded in zip(found, batch.encoded, strict=True):
        ids = nbest[0].token_ids[:-1]
        tokens = torch.tensor([[50258, 50271, 50359, 50363, *ids]])
        output = model(
            encoder_outputs=[encoded[None]], decoder_input_ids=tokens, output_attentions=True
        )
        expected = torch.stack([output.cross_attentions[b][0, h, 3:] for b, h in [(0, 1), (1, 0)]])
        log_probs, maps = decoder.trace.of(row, ids)
        torch.testing.assert_close(maps, expected, rtol=0.01, atol=1e-4)
        theirs = output.logits[0, 3:-1].log_softmax(dim=1)[range(len(ids)), ids]
        assert log_probs == pytest.approx(theirs.tolist(), abs=0.02)  # theirs bans no token


def test_a_model_with_no_ctc_gives_timed_words_too():
    recognizer = Recognizer(
        Bundle(random_backbone(model_conf={"ctc_weight": 0})), beam_size=3, penalty=2
    )
    for index, result in recognizer.decode([noise(1), noise(2)], timed=True):
        assert " ".join(word.text for word in result.words) == result.text != ""
        times = [time for word in result.words for time in word[1:3]]
        assert times == sorted(times)
        assert times[-1] <= index + 1.05


def test_whisper_times_most_words_within_their_own_sound(whisper_tiny):
    samples, spans = spoken_words(ENGLISH[:12], pause=0.25)
    recognizer = espnet_geo.load(whisper_tiny, language="en")
    [words] = forced.align(recognizer, [samples], [[*ENGLISH[:6], "\u2014", *ENGLISH[6:12]]])
    assert words.pop(6) is None
    pairs = zip(words, spans, strict=True)
    assert sum(start - 0.1 < w.start < w.end < end + 0.1 for w, (start, end) in pairs) >= 10
