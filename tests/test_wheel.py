"""Test that the wheel works outside the checkout, and leaves the name `agents` to OpenAI's package."""

import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support.processes import REPOSITORY_ROOT

SERVE_PAGE_SCRIPT = """
from hitl_site.manage import main
main(["sayso", "init"])

import agents
from django.test import Client
from django.utils import translation
client = Client(headers={"host": "127.0.0.1"})
print(agents.__file__)
print(client.get("/admin/", follow=True).status_code, client.get("/static/sayso/proposals.css").status_code)
with translation.override("zh-hans"):
    print(translation.gettext("Inbox") != "Inbox")
"""


def test_wheel_is_complete_and_has_two_top_level_packages(tmp_path):
    [wheel] = WheelBuilder(str(REPOSITORY_ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site_packages := tmp_path / "installed")
    assert {path.name for path in site_packages.iterdir()} == {"sayso", "hitl_site", "sayso-0.1.0.dist-info"}

    def run_script(code):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SAYSO_", "DJANGO_"))}
        options = {"cwd": tmp_path, "env": {**inherited, "PYTHONPATH": str(site_packages)}, "text": True}
        return subprocess.check_output([sys.executable, "-c", code], **options).splitlines()

    app_path = str(site_packages / "hitl_site" / "apps" / "agents" / "__init__.py")
    assert run_script(SERVE_PAGE_SCRIPT)[-3:] == [app_path, "200 200", "True"]
    assert run_script("import sayso; from agents import Runner; print(Runner.__module__)") == ["agents.run"]
