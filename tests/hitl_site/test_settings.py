import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from tests.support.login import PASSWORD, set_password
from tests.support.processes import REPOSITORY_ROOT, run_python


def test_deployment_check_passes_with_only_an_https_url(tmp_path):
    arguments = ("manage.py", "check", "--deploy", "--fail-level", "WARNING")
    process = run_python(*arguments, SAYSO_DATA_DIR=tmp_path, SAYSO_URL="https://sayso.example.com/")
    assert process.stdout.strip() == "System check identified no issues (0 silenced).", process.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SAYSO_URL", "https://example.com/sayso"),
        ("SAYSO_URL", "https://example.com:443x"),
        ("SAYSO_URL", "https://example.com?next=1"),
        ("SAYSO_REQUIRE_TOTP", "ture"),
        ("SAYSO_MAX_BODY_BYTES", "4MB"),
        ("SAYSO_STORAGE_URL", "attachments"),
        ("SAYSO_OIDC_ISSUER", "https://id.example.com"),
        ("SAYSO_OIDC_GROUPS", "Managers=managers, Audit=auditors"),
        ("SAYSO_PASSWORD_SIGN_IN", "off"),
    ],
)
def test_invalid_variable_is_named_in_the_error(tmp_path, name, value):
    process = run_python("-c", "import hitl_site.settings", SAYSO_DATA_DIR=tmp_path, **{name: value})
    assert f"ImproperlyConfigured: {name}" in process.stderr


@pytest.fixture
def proxy_settings(settings):
    settings.SAYSO_URL, settings.ALLOWED_HOSTS = "https://sayso.example.com", ["sayso.example.com"]
    settings.SECURE_PROXY_SSL_HEADER, settings.SECURE_SSL_REDIRECT = ("HTTP_X_FORWARDED_PROTO", "https"), True


def test_forms_work_behind_a_proxy_that_forwards_no_headers(api, proxy_settings):
    set_password(api)
    browser = Client(enforce_csrf_checks=True, headers={"Host": "upstream:8000"})
    form = {"username": "mei", "password": PASSWORD}
    form["csrfmiddlewaretoken"] = browser.get("/admin/login/").cookies["csrftoken"].value
    assert browser.post("/admin/login/", form, headers={"Origin": "https://evil.example"}).status_code == 403
    assert browser.post("/admin/login/", form, headers={"Origin": "https://sayso.example.com"}).url == "/admin/"


def test_http_request_at_the_proxy_redirects_to_the_public_url(db, proxy_settings):
    headers = {"Host": "evil.example", "X-Forwarded-Proto": "http"}
    assert Client().get("/admin/", headers=headers).url == "https://sayso.example.com/admin/"


def test_unknown_host_is_rejected_except_for_probes(db):
    client = Client(headers={"Host": "10.1.2.3:8000"})
    assert "Set SAYSO_URL" in client.get("/admin/").text
    assert client.get("/healthz").status_code == 200
    assert Client().get("/admin").url == "/admin/"


def load_job_settings(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return runpy.run_path(str(REPOSITORY_ROOT / "hitl_site/settings/jobs.py"))


@pytest.mark.parametrize(
    ("url", "port", "use_tls", "use_ssl"),
    [
        ("smtp://relay.test", 25, False, False),
        ("smtp://a%40b.test:p%2Fw@mail.test:587", 587, True, False),
        ("smtp://a%40b.test:p%2Fw@mail.test:465", 465, False, True),
        ("smtp+tls://a@b.test:p%2Fw@mail.test", 587, True, False),
        ("smtps://a%40b.test:p%2Fw@mail.test", 465, False, True),
        ("smtp://me:password@127.0.0.1:2525", 2525, False, False),
    ],
)
def test_email_password_is_sent_to_a_remote_host_only_over_tls(monkeypatch, url, port, use_tls, use_ssl):
    values = load_job_settings(monkeypatch, SAYSO_EMAIL_URL=url)
    assert (values["EMAIL_PORT"], values["EMAIL_USE_TLS"], values["EMAIL_USE_SSL"]) == (port, use_tls, use_ssl)
    if use_tls or use_ssl:
        assert (values["DEFAULT_FROM_EMAIL"], values["EMAIL_HOST_PASSWORD"]) == ("Sayso <a@b.test>", "p/w")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SAYSO_EMAIL_URL", "mail.test:25"),
        ("SAYSO_EMAIL_URL", "consolemail://mail.test:25"),
        ("SAYSO_EMAIL_URL", "smtp://me:hunter/2@mail.test"),
        ("SAYSO_WEBHOOK_ALLOW", "10.0.0.0/8, intranet"),
        ("SAYSO_WEBHOOK_TIMEOUT", "90"),
    ],
)
def test_invalid_job_variable_is_named_without_its_password(monkeypatch, name, value):
    with pytest.raises(ImproperlyConfigured, match=name) as error:
        load_job_settings(monkeypatch, **{name: value})
    assert "hunter" not in str(error.value)


def test_email_password_keeps_its_plus_sign(monkeypatch):
    assert load_job_settings(monkeypatch, SAYSO_EMAIL_URL="smtp://me:1+2@mail.test")["EMAIL_HOST_PASSWORD"] == "1+2"
