"""Test that the documentation matches the code."""

import re
import runpy

import pytest
from django.core.management import get_commands
from django.utils.module_loading import import_string

from approvals.api.urls import urlpatterns
from hitl_site.jobs.schedule import JOBS
from sayso.cli import HELP
from tests.support.processes import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_state_diagram_matches_the_transitions():
    diagram = runpy.run_path(REPOSITORY_ROOT / "scripts" / "diagram")["build_diagram"]()
    assert diagram in (DOCS_DIRECTORY / "architecture.md").read_text(), "Paste in what scripts/diagram prints."


def test_api_reference_lists_every_path():
    paths = [re.sub(r"<\w+:(\w+)>", r"{\1}", str(pattern.pattern)) for pattern in urlpatterns[:-1]]
    reference = (DOCS_DIRECTORY / "api.md").read_text()
    assert [path for path in paths if not re.search(rf"[ /]{re.escape(path)}[`?]", reference)] == []


def test_command_reference_and_help_list_every_command():
    app_names = ("hitl_site", "approvals", "agents", "audit")
    command_names = {name for name, app in get_commands().items() if app in app_names}
    command_names -= {"changepassword", "createsuperuser"}
    reference = (DOCS_DIRECTORY / "commands.md").read_text()
    assert [name for name in command_names if f"`sayso {name}" not in reference or f"\n  {name} " not in HELP] == []


def test_job_reference_lists_every_task():
    reference = (DOCS_DIRECTORY / "jobs.md").read_text()
    assert all(callable(import_string(job.task_path)) for job in JOBS)
    assert [job.task_path for job in JOBS if f"`{job.task_path}`" not in reference] == []


def test_settings_reference_lists_every_variable():
    source = "".join(path.read_text() for path in (REPOSITORY_ROOT / "hitl_site").rglob("*.py"))
    names = set(re.findall(r'\(\s*"(SAYSO_\w+)"', source))
    assert len(names) > 20
    assert [name for name in names if f"`{name}`" not in (DOCS_DIRECTORY / "settings.md").read_text()] == []
