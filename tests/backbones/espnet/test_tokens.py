import pytest

from espnet_geo.backbones.espnet.tokens import EspnetTokens, train_pieces


def test_text_comes_back_unchanged_even_with_more_letters_than_tokens_asked_for(tmp_path):
    texts = ["\N{LATIN SMALL LIGATURE IJ}s één 't Huis...", "t\N{MODIFIER LETTER SMALL H}at quiz?"]
    path = tmp_path / "bpe.model"
    token_list = train_pieces(texts, 5, "bpe", path)
    tokens = EspnetTokens({"token_type": "bpe", "bpemodel": path, "token_list": token_list})
    assert [tokens.decode(tokens.encode(text)) for text in texts] == texts


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_text_follows_the_case_of_the_tokens(tmp_path, case, kind):
    text, path = "Wat is 't voor één schip", tmp_path / "bpe.model"
    token_list = train_pieces([case(text)], 5, "bpe", path)
    if kind == "char":
        token_list = ["<blank>", "<unk>", "<space>", *set(case(text)), "<sos/eos>"]
    tokens = EspnetTokens({"token_type": kind, "bpemodel": path, "token_list": token_list})
    assert tokens.decode(tokens.encode(text)) == case(text)
