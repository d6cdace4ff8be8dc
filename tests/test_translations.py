"""Test that the Chinese catalogue is complete and current. When one of these fails, run `scripts/translate`."""

import gettext
import re
import shutil
from collections import Counter

import pytest
from babel.messages.pofile import read_po
from django.core.management import call_command

from audit.event_types import EVENT_TYPES
from tests.support.admin_pages import AdminPages
from tests.support.processes import REPOSITORY_ROOT

CATALOGUE = REPOSITORY_ROOT / "hitl_site/locale/zh_Hans/LC_MESSAGES/django.po"
SOURCE_DIRECTORIES = ("agents", "approvals", "audit", "common", "hitl_site", "templates")


def read_catalogue(path):
    with path.open("rb") as file:
        return read_po(file)


def iter_entries(catalogue):
    """Yield (context, English, Chinese). Chinese has one plural form, which is paired with the English singular."""
    for message in catalogue:
        if message.id:
            english, chinese = (text[0] if message.pluralizable else text for text in (message.id, message.string))
            yield message.context, english, chinese


def count_placeholders(text):
    return Counter(re.findall(r"%\(\w+\)[sd]|%[sd%]|\{\w+\}|</?\w+>", text))


@pytest.mark.skipif(not shutil.which("xgettext"), reason="GNU gettext is not installed.")
def test_catalogue_has_exactly_the_marked_strings(tmp_path, monkeypatch, settings):
    for name in SOURCE_DIRECTORIES:
        shutil.copytree(REPOSITORY_ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir(tmp_path)
    settings.LOCALE_PATHS = [tmp_path / "hitl_site/locale"]
    call_command("makemessages", all=True, no_obsolete=True, verbosity=0)

    extracted = {
        (message.context, message.id) for message in read_catalogue(tmp_path / CATALOGUE.relative_to(REPOSITORY_ROOT))
    }
    committed = {(message.context, message.id) for message in read_catalogue(CATALOGUE)}
    assert {"missing": extracted - committed, "stale": committed - extracted} == {"missing": set(), "stale": set()}


def test_catalogue_has_no_empty_fuzzy_or_obsolete_entry():
    catalogue = read_catalogue(CATALOGUE)
    assert [english for _context, english, chinese in iter_entries(catalogue) if not chinese] == []
    assert [message.id for message in catalogue if message.id and message.fuzzy] == []
    assert not catalogue.obsolete


def test_translations_keep_their_placeholders():
    # An English singular may omit its number, so the plural is the one to match.
    pairs = [
        (message.id[-1], message.string[0]) if message.pluralizable else (message.id, message.string)
        for message in read_catalogue(CATALOGUE)
        if message.id
    ]
    assert [english for english, chinese in pairs if count_placeholders(english) != count_placeholders(chinese)] == []


def test_compiled_catalogue_is_current():
    with CATALOGUE.with_suffix(".mo").open("rb") as file:
        compiled = gettext.GNUTranslations(file)
    for context, english, chinese in iter_entries(read_catalogue(CATALOGUE)):
        assert (compiled.pgettext(context, english) if context else compiled.gettext(english)) == chinese


def test_event_descriptions_are_extracted():
    messages = {text for type in EVENT_TYPES.values() for text in (type.message, *type.variants.values())}
    assert messages <= {english for _context, english, _chinese in iter_entries(read_catalogue(CATALOGUE))}


def test_proposal_page_in_chinese_has_no_untranslated_text(api):
    proposal = api.propose(60000, reason="出差", confidence=1, requested_by="sam")
    page = AdminPages(api).open_page("mei", f"proposals/{proposal['id']}/", **{"Accept-Language": "zh-CN"})
    assert "批准 CNY 60,000.00" in page.text
    phrases = [
        english
        for _context, english, chinese in iter_entries(read_catalogue(CATALOGUE))
        if " " in english.strip() and english != chinese
    ]
    assert [phrase for phrase in phrases if phrase in page.text] == []
