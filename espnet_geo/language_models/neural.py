"""ESPnet's Transformer and RNN language models."""

from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.espnet.backbone import EspnetBackbone, cached_block, with_position
from espnet_geo.backbones.espnet.fast_layers import move_position_tables, with_fast_layers
from espnet_geo.backbones.espnet.files import read_config, token_list_in
from espnet_geo.errors import InputError, refused_as
from espnet_geo.files import write_text
from espnet_geo.language_models.base import LanguageModel
from espnet_geo.nn.cpu_kernels import prepack_weight, rows_at
from espnet_geo.nn.scorers import FullScorer
from espnet_geo.nn.scorers.cached_decoder import CachedDecoder
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import fingerprint, load_strictly, read_weights, write_weights


def _build(settings: dict[str, Any]) -> nn.Module:
    from espnet2.lm.seq_rnn_lm import SequentialRNNLM
    from espnet2.lm.transformer_lm import TransformerLM

    kinds = {"seq_rnn": SequentialRNNLM, "transformer": TransformerLM}
    if settings["lm"] not in kinds:
        raise InputError(f"lm is {settings['lm']!r}; supported: {', '.join(kinds)}")
    lm: nn.Module = kinds[settings["lm"]](len(settings["token_list"]), **settings["lm_conf"])
    return lm


class NeuralLm(LanguageModel):
    saved_files = ("lm.yaml", "lm.safetensors")

    def __init__(self, backbone: Backbone, config: Path, weights: Path) -> None:
        given = read_config(config, {"bpemodel": None})
        with refused_as(f"{config}: is no language model that works here"):
            self._settings = {
                "lm": given.get("lm", "seq_rnn"),
                "lm_conf": given["lm_conf"] or {},
                "token_list": token_list_in(given["token_list"]),
            }
            self._model = nn.ModuleDict({"lm": _build(self._settings)}).eval().requires_grad_(False)
        ids, is_espnet = range(backbone.vocabulary.size), isinstance(backbone, EspnetBackbone)
        if not (is_espnet and self._settings["token_list"] == backbone.tokens.names(ids)):
            raise InputError(f"{config}: has other tokens than {backbone.origin}; give its own")
        load_strictly(self._model, read_weights(weights)[0], weights, config)
        self.fingerprint = fingerprint(self._model.state_dict())

    def to(self, device: str) -> None:
        move_position_tables(self._model.to(device), torch.device(device), torch.float32)
        for layer in self._model.modules():
            if isinstance(layer, nn.Linear):
                prepack_weight(layer, False, True, torch.float32)

    def save(self, folder: Path) -> None:
        config, weights = map(folder.joinpath, self.saved_files)
        write_text(config, yaml.safe_dump(self._settings, allow_unicode=True))
        # Tied weights share their memory, which safetensors refuses.
        write_weights(weights, {key: own.clone() for key, own in self._model.state_dict().items()})

    def scorer(self, utterances: int) -> FullScorer:
        lm = with_fast_layers(view(self._model["lm"]))
        return _RnnScorer(lm) if self._settings["lm"] == "seq_rnn" else _cached(lm, utterances)


def _cached(lm: Any, utterances: int) -> CachedDecoder:
    """A Transformer LM is a decoder with nothing to attend to but its past."""
    *projection, positions = lm.encoder.embed
    embedding = nn.Sequential(lm.embed, *projection)

    def embed(tokens: Tensor, position: int) -> Tensor:
        x: Tensor = embedding(tokens)
        return with_position(x, positions, position) if hasattr(positions, "pe") else x

    def output(x: Tensor, _: int) -> Tensor:
        logits: Tensor = lm.decoder(lm.encoder.after_norm(x))
        return logits

    blocks = [cached_block(layer, memories=0) for layer in lm.encoder.encoders]
    lengths = torch.zeros(utterances, dtype=torch.long, device=lm.embed.weight.device)
    return CachedDecoder(lm, blocks, embed, output, [], lengths)


class _RnnScorer:
    def __init__(self, lm: Any) -> None:
        self._lm = lm
        self._states: list[Tensor] = []  # each (utterances, hypotheses, layers, width)

    def step(self, tokens: Tensor) -> Tensor:
        states = [own.flatten(0, 1).transpose(0, 1).contiguous() for own in self._states]
        is_lstm = self._lm.rnn_type == "LSTM"
        given = (tuple(states) if is_lstm else states[0]) if states else None
        output, new = self._lm.rnn(self._lm.encoder(tokens.reshape(-1, 1)), given)
        self._states = [
            own.transpose(0, 1).unflatten(0, tokens.shape) for own in (new if is_lstm else [new])
        ]
        logits: Tensor = self._lm.decoder(output.view(*tokens.shape, -1))
        return logits.log_softmax(dim=2)

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        self._states = [rows_at(own, parents) for own in self._states]

    def keep(self, rows: Tensor) -> None:
        self._states = [own[rows] for own in self._states]
