import re
import shutil
from datetime import datetime

import pytest
import soundfile
from espnet2.bin import asr_inference as stock_inference
from omniio.kaldi import save_ark

from espnet_geo.bin import asr_inference
from espnet_geo.decoding import recognizer
from espnet_geo.formats.kaldi import read_texts
from tests.helpers import as_published, geo, noise, random_backbone, refusal, write_tables


@pytest.fixture
def data(tmp_path):
    for key, seconds in (("a", 1.0), ("b", 1.6)):
        soundfile.write(tmp_path / f"{key}.wav", noise(seconds), 16000)
    scp = f"a {tmp_path}/a.wav\nb {tmp_path}/b.wav\n"
    return write_tables(tmp_path / "data", wav_scp=scp, utt2coords="a 50.8 2.5\nb 51.3 5.5\n")


def outputs(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.glob("*/*")}


def decode(model, data, folder, *flags):
    geo("decode", "--model", model, "--data_dir", data, "--output_dir", folder, *flags)
    return outputs(folder)


def espnet_flags(weights, data, folder, *flags):
    model = ["--asr_train_config", weights.with_name("config.yaml"), "--asr_model_file", weights]
    speech = ["--data_path_and_name_and_type", f"{data}/wav.scp,speech,sound"]
    return [str(flag) for flag in (*model, *speech, "--output_dir", folder, *flags)]


def test_two_passes_never_read_utt2coords(finished, tmp_path):
    model, out = finished / "exp/demo/model", tmp_path / "out"
    data = shutil.copytree(finished / "data/demo/test", tmp_path / "test")
    expected = decode(model, data, out, "--two_pass")
    assert (
        expected["1best_recog/text"]
        == (finished / "exp/demo/decode/crh_gloria/1best_recog/text").read_text()
    )
    for wrong in ("".join(f"{key} 51.4 5.9\n" for key in read_texts(data / "text")), "junk\njunk"):
        (data / "utt2coords").write_text(wrong)
        assert decode(model, data, out, "--two_pass", "true") == expected
    (data / "utt2coords").unlink()
    assert decode(model, data, out, "--two_pass") == expected


def test_one_pass_reads_utt2coords_and_leaves_no_stale_places(bundle_dir, data, tmp_path):
    out = tmp_path / "out"
    assert "1best_recog/coords" in decode(bundle_dir, data, out, "--two_pass")
    first = decode(bundle_dir, data, out, "--two_pass", "false")
    assert "1best_recog/coords" not in first
    write_tables(data, utt2coords="b 50.8 2.5\na 51.3 5.5\n")
    assert decode(bundle_dir, data, out)["1best_recog/text"] != first["1best_recog/text"]
    flags = ["decode", "--model", bundle_dir, "--data_dir", data, "--output_dir", out]
    write_tables(data, utt2coords="a 3.72 51.05\nb 51 4\n")
    assert "swap it" in refusal(*flags)
    (data / "utt2coords").unlink()
    assert "--two_pass" in refusal(*flags)


def test_short_segments_get_empty_text_and_a_reason(bundle_dir, data, tmp_path):
    write_tables(data, segments="s0 a 0 0\ns100 a 0 0.00625\ns640 a 0 0.04\nwhole a 0 -1\n")
    decode(bundle_dir, data, tmp_path / "out", "--two_pass")
    text, coords, skipped = (
        read_texts(tmp_path / "out/1best_recog" / name) for name in ("text", "coords", "skipped")
    )
    assert [key for key in text if not text[key]] == list(skipped) == ["s0", "s100", "s640"]
    assert list(coords) == ["whole"]


def test_both_commands_decode_alike(bundle_dir, data, tmp_path):
    for flags in ([], ["--two_pass"], ["--greedy", "--two_pass"]):
        asr_inference.main(
            espnet_flags(bundle_dir / "model.safetensors", data, tmp_path / "e", *flags)
        )
        assert outputs(tmp_path / "e") == decode(bundle_dir, data, tmp_path / "g", *flags)


def test_a_stock_model_gives_the_stock_commands_files(finished, data, tmp_path):
    weights = finished / "exp/demo/finetuned/espnet/valid.loss.ave.pth"
    write_tables(tmp_path, conf="beam_size: 3\nctc_weight: 0.4\nlm_weight: 0.0\n", keys="b\n")
    flags = ["--config", tmp_path / "conf", "--key_file", tmp_path / "keys", "--nbest", 2]
    flags += ["--ctc_window_margin", 0, "--num_workers", 0, "--streaming", "false"]
    stock_inference.main(espnet_flags(weights, data, tmp_path / "stock", *flags))
    asr_inference.main(espnet_flags(weights, data, tmp_path / "ours", *flags))
    assert outputs(tmp_path / "ours").keys() == outputs(tmp_path / "stock").keys()
    for name in (
        "1best_recog/text",
        "2best_recog/text",
        "1best_recog/token",
        "1best_recog/token_int",
    ):
        assert read_texts(tmp_path / "ours" / name) == read_texts(tmp_path / "stock" / name)


def test_intermediate_ctc_gives_the_stock_commands_files(data, tmp_path):
    backbone = random_backbone(model_conf={"interctc_weight": 0.3}, interctc_layer_idx=[1])
    backbone.save(tmp_path / "model")
    for main, side in ((stock_inference.main, "stock"), (asr_inference.main, "ours")):
        main(espnet_flags(tmp_path / "model/model.pth", data, tmp_path / side, "--beam_size", 1))
    name = "1best_recog/encoder_interctc_layer1.txt"
    assert all((expected := read_texts(tmp_path / "stock" / name)).values())
    assert read_texts(tmp_path / "ours" / name) == expected


@pytest.mark.parametrize(
    "flag", ["--word_lm_file x", "--streaming True", "--quantize_asr_model True", "--beam 3"]
)
def test_an_unsupported_flag_is_refused_by_name(bundle_dir, data, tmp_path, flag):
    flags = espnet_flags(bundle_dir / "model.safetensors", data, tmp_path / "out", *flag.split())
    assert flag in refusal(*flags, main=asr_inference.main)


@pytest.mark.parametrize("flag", ["--ctc_window_margin 100", "--ngpu 2", "--dtype float16"])
def test_an_unsupported_value_is_refused_by_name(bundle_dir, data, tmp_path, capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        asr_inference.main(
            espnet_flags(bundle_dir / "model.safetensors", data, tmp_path, *flag.split())
        )
    assert f"argument {flag.split()[0]}: invalid choice" in capsys.readouterr().err


def test_arrays_and_named_places_decode_as_sound_and_utt2coords_do(bundle_dir, data, tmp_path):
    arrays = {key: soundfile.read(tmp_path / f"{key}.wav", dtype="float32")[0] for key in "ab"}
    save_ark(str(tmp_path / "x.ark"), arrays, str(tmp_path / "x.scp"))
    flags = ["--model", str(bundle_dir), "--output_dir", str(tmp_path / "e")]
    for triple in (f"{tmp_path}/x.scp,speech,kaldi_ark", f"{data}/utt2coords,coords,text_float"):
        flags += ["--data_path_and_name_and_type", triple]
    asr_inference.main(flags)
    assert outputs(tmp_path / "e") == decode(bundle_dir, data, tmp_path / "g")


def test_an_unsupported_setting_in_a_config_file_is_refused_too(bundle_dir, data, tmp_path):
    write_tables(tmp_path, conf="time_sync: true\n")
    flags = espnet_flags(
        bundle_dir / "model.safetensors", data, tmp_path / "out", "--config", tmp_path / "conf"
    )
    assert "--time_sync" in refusal(*flags, main=asr_inference.main)


def test_two_passes_need_a_head(finished, data, tmp_path):
    flags = espnet_flags(finished / "exp/demo/finetuned/model.pth", data, tmp_path, "--two_pass")
    assert "no coordinate head" in refusal(*flags, main=asr_inference.main)


def test_pooling_gives_the_recipes_result_and_one_place_a_group(finished, tmp_path):
    model, data = tmp_path / "model", shutil.copytree(finished / "data/demo/test", tmp_path / "d")
    as_published(finished / "exp/demo/model").save(model)
    (data / "utt2coords").unlink()
    pooled = decode(model, data, tmp_path / "out", "--pool", "speaker", "--head", "distribution")
    expected = outputs(finished / "exp/demo/decode/distribution_pooled")
    assert pooled["1best_recog/text"] == expected["1best_recog/text"]
    speakers, radii = read_texts(data / "utt2spk"), read_texts(tmp_path / "out/1best_recog/radius")
    assert len({(speakers[key], radii[key]) for key in radii}) == len(set(speakers.values()))
    write_tables(data, utt2spk="".join(f"{key} one\n" for key in speakers))
    for pool, places in (("speaker", 1), ("recording", len(set(speakers.values())))):
        assert "1best_recog/radius" not in decode(model, data, tmp_path / "out", "--pool", pool)
        assert len(set(read_texts(tmp_path / "out/1best_recog/coords").values())) == places


def test_called_as_asr_sh_calls_it_all_is_batched_listed_and_timed(
    bundle_dir, data, tmp_path, monkeypatch, capsys
):
    soundfile.write(tmp_path / "c.wav", noise(0.01), 16000)
    write_tables(data, wav_scp="".join(f"{key} {tmp_path}/{key}.wav\n" for key in "abc"))
    searched, search = [], recognizer.beam_search
    monkeypatch.setattr(
        recognizer, "beam_search", lambda *given: searched.append(len(given[1])) or search(*given)
    )
    flags = ["--batch_size", 1, "--ngpu", 0, "--two_pass", "--key_file", data / "wav.scp"]
    asr_inference.main(espnet_flags(bundle_dir / "model.safetensors", data, tmp_path, *flags))
    assert searched == [2]
    for name in ("token", "token_int", "score", "text"):
        assert list(read_texts(tmp_path / "1best_recog" / name)) == ["a", "b", "c"]
    logged = capsys.readouterr().err
    marks = re.findall(r"(?m)^(.*) \(.*INFO: (speech length|best hypo): (.*)", logged)
    assert sorted(int(length) for _, _, length in marks[::2]) == [160, 16000, 25600]
    times = [datetime.fromisoformat(time) for time, _, _ in marks]
    assert times[1:-1:2] == times[2::2]
