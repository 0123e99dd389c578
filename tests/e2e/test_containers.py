"""What docker-compose.yml promises. No container is started."""

import re
import shutil
import subprocess

import yaml

from latentwatch.service.runtime.settings import Settings, read_settings
from support import ROOT

TEXT = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()


def test_images_are_pinned_ports_are_on_loopback_and_mounts_exist():
    for service in SERVICES.values():
        if "build" in service:
            stage = re.search(rf"AS {service['build']['target']}\n(.*?)(\nFROM |\Z)", DOCKERFILE, re.DOTALL)
            assert "USER 10001" in stage[1]
        else:
            assert re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert all((ROOT / mount.split(":")[0]).exists() for mount in service.get("volumes", ()) if mount[0] == ".")


def test_every_secret_is_required_and_newly_generated(tmp_path):
    made = []
    for folder in tmp_path / "a", tmp_path / "b":
        (folder / "docker").mkdir(parents=True)
        subprocess.run([shutil.copy(ROOT / "docker/make-env", folder / "docker")], check=True, capture_output=True)
        made.append(dict(line.split("=") for line in (folder / ".env").read_text().split()))
        assert (folder / ".env").stat().st_mode & 0o077 == 0
    assert set(made[0]) == set(re.findall(r"\$\{(\w+):\?", TEXT))
    assert len({*made[0].values(), *made[1].values()}) == 2 * len(made[0])
    assert not re.search(r"(PASSWORD|TOKEN):-", TEXT)


def test_the_service_knows_its_config_and_its_variables():
    assert read_settings(ROOT / "docker/latentwatch.toml", {}).public_url
    names = re.findall(r"LATENTWATCH_(\w+)", " ".join(SERVICES["latentwatch"]["environment"]) + " " + DOCKERFILE)
    assert {name.lower() for name in names} - {"config", "token"} <= set(Settings.model_fields)
