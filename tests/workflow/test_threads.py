from types import SimpleNamespace

from espnet_geo.workflow import threads


def test_only_what_other_programs_took_since_the_last_count_is_not_free(monkeypatch):
    now = SimpleNamespace(wall=0.0, own=0.0, user=500.0, system=70.0)
    machine = SimpleNamespace(cpu_count=lambda: 8, cpu_times=lambda: now)
    clocks = SimpleNamespace(monotonic=lambda: now.wall, process_time=lambda: now.own)
    monkeypatch.setattr(threads, "psutil", machine)
    monkeypatch.setattr(threads, "time", clocks)
    free = threads.FreeCores()

    def after(seconds, own_cores, other_cores):
        now.wall += seconds
        now.own += seconds * own_cores
        now.user += seconds * (own_cores + other_cores)
        return free.count()

    assert after(10, own_cores=8, other_cores=0) == 8
    assert after(10, own_cores=5, other_cores=2.9) == 5
    assert after(0.1, own_cores=0, other_cores=8) == 5  # too short to tell
    assert after(10, own_cores=0.2, other_cores=7.8) == 1
    assert after(10, own_cores=1, other_cores=0.1) == 8
