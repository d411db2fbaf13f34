"""The release workflow, as far as it can be checked without GitHub."""

import os
import re
import subprocess

import pytest
import yaml

from support.paths import REPOSITORY

WORKFLOW = REPOSITORY / ".github" / "workflows" / "release.yml"


@pytest.mark.actionlint
def test_the_workflow_and_its_scripts_pass_actionlint():
    command = [
        os.environ["NUNATAK_TEST_ACTIONLINT"],
        "-shellcheck",
        os.environ["NUNATAK_TEST_SHELLCHECK"],
        WORKFLOW,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_only_the_tag_of_the_present_version_is_released(tmp_path):
    script = yaml.safe_load(WORKFLOW.read_text())["jobs"]["names"]["steps"][1]["run"]
    version = subprocess.check_output([os.environ["NUNATAK_TEST_BINARY"], "--version"], text=True).split()[1]
    outputs = tmp_path / "outputs"

    def run(tag):
        variables = {"GITHUB_REF_NAME": tag, "GITHUB_REPOSITORY": "Some/Lake", "GITHUB_OUTPUT": str(outputs)}
        command = ["bash", "-euo", "pipefail", "-c", script]
        return subprocess.run(
            command, cwd=REPOSITORY, env=os.environ | variables, capture_output=True, text=True
        )

    refused = run("v99.0.0")
    assert refused.returncode == 1 and "Cargo.toml lacks" in refused.stderr
    assert run(f"v{version}").returncode == 0
    expected = rf"version={version}\nimage=ghcr.io/some/lake\nrust=\d+\.\d+\.\d+\n"
    assert re.fullmatch(expected, outputs.read_text())
