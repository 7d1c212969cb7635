from espnet_geo.files import text_digest


def test_a_texts_digest_knows_where_its_lines_end_but_not_how(tmp_path):
    def of(content):
        (tmp_path / "text").write_bytes(content)
        return text_digest(tmp_path / "text")

    assert of(b"a b\nc\n") == of(b"a b\r\nc") == of(b"a b\nc\n\n") != of(b"a \nbc\n")
