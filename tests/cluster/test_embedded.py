import ipaddress
import tempfile
from pathlib import Path

import psutil

from reap_ray.runs.folder import RunFolder
from tests.gates import Gate, gated_job, has_ended
from tests.support import wait_until


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def dashboards_among(processes):
    return [p for p in processes if any(word.endswith("dashboard.py") for word in p.cmdline())]


def test_a_heads_dashboard_does_not_ask_who_hosts_it(head):
    dashboards = dashboards_among(psutil.Process().children(recursive=True))
    assert dashboards
    for variables in map(psutil.Process.environ, dashboards):
        assert Path(variables["HOME"], "ray_bootstrap_config.yaml").exists()
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0"


def test_an_embedded_run_stays_on_loopback_and_stops_cleanly(world, tmp_path, start, tracked):
    gate, job = Gate(tmp_path), gated_job(world, tmp_path)
    gate.close()
    driver = start(job)
    gate.waiting(2)
    family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
    sockets = [(each.cmdline()[:3], s) for each in family for s in each.net_connections()]
    assert len(sockets) > 10
    assert [pair for pair in sockets if not all(is_loopback(a.ip) for a in pair[1][3:5] if a)] == []
    assert not dashboards_among(family)  # it is the one that asks who hosts it

    scratch = set(Path(tempfile.gettempdir()).glob(f"reap-session_*_{driver.pid}-*"))
    driver.terminate()
    assert driver.wait(60) == 1
    wait_until(lambda: all(has_ended(each.pid) for each in family))
    assert (RunFolder.of(job).state, tracked(job)[1][0].info.status) == ("stopped", "KILLED")
    assert len(scratch) == 1 and not scratch.pop().exists()
