"""What an n-gram gains Whisper on the held-out Dutch conversation, at one beam size.

It is built from the other levels' text, less the five minutes on which its weight is chosen.
"""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

import espnet_geo
from benchmarks import fillets
from benchmarks.interviews import normalise, transcribed
from espnet_geo.language_models.arpa import write_arpa
from espnet_geo.language_models.ngram import estimate_over_tokens
from espnet_geo.recipe.config import NgramSettings
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.significance import matched_pairs
from espnet_geo.scoring.word_errors import WordErrors

DEV_MINUTES, BEAM_SIZE = 5, 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets NG's speech")
    parser.add_argument("model")
    args, settings = parser.parse_args(), NgramSettings()
    levels, test = fillets.read_levels(args.manifest)
    dev = fillets.first_minutes(chain(*levels), DEV_MINUTES)
    held_out = {clip.level for clip in dev}
    texts = [" ".join(clip.text for clip in own) for own in levels if own[0].level not in held_out]
    with tempfile.TemporaryDirectory() as name:
        backbone, arpa = espnet_geo.load(args.model).bundle.backbone, Path(name, "lm.arpa")
        write_arpa(arpa, estimate_over_tokens(backbone, texts, settings.order))
        recognizer = espnet_geo.load(args.model, dtype="auto", language="nl", ngram_file=arpa)

        def ref_and_hyp(clips: list[fillets.Clip], weight: float) -> tuple[str, str]:
            fillets.write_conversation(audio := Path(name, "talk.wav"), clips)
            own = recognizer.with_options(ngram_weight=weight, beam_size=BEAM_SIZE)
            ref = normalise(" ".join(clip.text for clip in clips))
            hyp = normalise(transcribed(audio, own, num_speakers=1).text)
            errors = WordErrors.between(ref, hyp)
            print(f"Weight {weight}: {errors.wer:.1f}% of {errors.words} words", flush=True)
            return ref, hyp

        print(f"{len(' '.join(texts).split())} words of text. On dev:")
        best = min(settings.weights, key=lambda w: WordErrors.between(*ref_and_hyp(dev, w)).errors)
        print("On test:")
        pairs = [ref_and_hyp(test, weight) for weight in (0, best)]
    plain, fused = align([(ref.split(), hyp.split()) for ref, hyp in pairs])
    print(f"p = {matched_pairs([(plain, fused)]).p:.2g}")


if __name__ == "__main__":
    main()
