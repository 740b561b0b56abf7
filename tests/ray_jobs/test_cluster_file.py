"""`cluster.yaml`, as far as it can be checked without a cloud."""

import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import validate_config

CONFIG = yaml.safe_load((Path(__file__).parents[2] / "cluster.yaml").read_text())


def test_it_meets_rays_schema():
    validate_config(CONFIG)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(CONFIG | {"auth_mode": "password"})


@pytest.mark.parametrize("section", ["setup_commands", "head_start_ray_commands", "worker_start_ray_commands"])
def test_its_commands_are_valid_shell(section):
    for command in CONFIG[section]:
        assert "\n" not in command
        subprocess.run(["bash", "-n", "-c", command], check=True)  # -n parses, and runs nothing


def test_every_node_has_the_same_image_and_not_rays_default():
    (image,) = {kind["node_config"]["ImageId"] for kind in CONFIG["available_node_types"].values()}
    assert "ubuntu-24.04" in image
