import os
import subprocess
import sys


def test_the_vad_leaves_no_telemetry_in_the_users_home(tmp_path):
    """By default onnxruntime stores a device id there, and events to upload."""
    code = "import espnet_geo.audio.vad as v, numpy; v.has_speech(numpy.zeros(999, 'f'), 16000)"
    kept = {name: os.environ[name] for name in os.environ.keys() & {"PATH", "SYSTEMROOT"}}
    subprocess.run([sys.executable, "-c", code], env=kept | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
