import subprocess
import sys
from pathlib import Path


def render_unit(*arguments):
    script = Path(__file__).parents[2] / "scripts/service.py"
    return subprocess.check_output([sys.executable, script, *arguments], text=True)


def test_service_unit_escapes_every_argument():
    unit = render_unit('/home/my "100%" $HOME.db', "picamera", "--host")
    assert (
        r'"run" "picamera" "--host" "--db" "/home/my \"100%%\" $$HOME.db"' + "\n" in unit
        and "Restart=always" in unit
    )


def test_service_limits_snapshots_unless_the_user_does():
    assert '"--snapshots-limit" "200"' in render_unit("db", "0", "--snapshots=images")
    assert '"200"' not in render_unit("db", "0", "--snapshots", "images", "--snapshots-limit=50")
    assert "--snapshots-limit" not in render_unit("db")


def test_service_waits_for_the_clock():
    settings = dict(line.split("=", 1) for line in render_unit("db").splitlines() if "=" in line)
    assert all("systemd-time-wait-sync.service" in settings[key].split() for key in ("Wants", "After"))
