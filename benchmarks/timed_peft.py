"""Trains PEFT's LoRA on Whisper as its guides do: one clip an example, padded to 30 s.

Takes the model's folder and the settings that `peft_speed` wrote. The merged model is saved beside
those.
"""

import json
import sys
from pathlib import Path
from typing import Any

import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.audio.reading import as_samples
from espnet_geo.audio.waveform import SAMPLE_RATE

UNSCORED = -100


def collate(examples: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {
        name: pad_sequence([own[name] for own in examples], True, UNSCORED) for name in examples[0]
    }


def main() -> None:
    import peft
    import transformers

    hf: Any = transformers
    source, job = map(Path, sys.argv[1:])
    settings, folder = json.loads(job.read_text()), job.with_suffix("")
    processor = hf.WhisperProcessor.from_pretrained(source, language="nl", task="transcribe")
    examples = []
    for audio, text in settings["clips"]:
        samples, rate = soundfile.read(audio, dtype="float32")
        samples = as_samples(samples, rate, SAMPLE_RATE)
        own = processor(samples, sampling_rate=SAMPLE_RATE, text=f" {text}", return_tensors="pt")
        # The model puts the start token back.
        examples.append({"input_features": own.input_features[0], "labels": own.labels[0, 1:]})
    rank = settings["rank"]
    lora = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=settings["targets"])
    model = peft.get_peft_model(hf.WhisperForConditionalGeneration.from_pretrained(source), lora)
    arguments = hf.Seq2SeqTrainingArguments(
        output_dir=str(folder),
        per_device_train_batch_size=settings["batch_size"],
        learning_rate=settings["lr"],
        warmup_steps=0.1,
        num_train_epochs=settings["passes"],
        bf16=bool(torch.cpu.get_capabilities().get("avx512_bf16")),
        use_cpu=True,
        save_strategy="no",
        remove_unused_columns=False,
        label_names=["labels"],
    )
    hf.Seq2SeqTrainer(model, arguments, collate, examples).train()
    merged = model.merge_and_unload()
    merged.generation_config.language = "nl"
    merged.save_pretrained(folder)
    processor.save_pretrained(folder)


if __name__ == "__main__":
    main()
