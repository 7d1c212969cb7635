from espnet_geo.backbones.tokens import EspnetTokens, train_pieces


def test_text_comes_back_unchanged_even_with_more_letters_than_tokens_asked_for(tmp_path):
    texts = ["\N{LATIN SMALL LIGATURE IJ}s één 't Huis...", "t\N{MODIFIER LETTER SMALL H}at quiz?"]
    path = tmp_path / "bpe.model"
    token_list = train_pieces(texts, 5, "bpe", path)
    tokens = EspnetTokens({"token_type": "bpe", "bpemodel": path, "token_list": token_list})
    assert [tokens.decode(tokens.encode(text)) for text in texts] == texts
