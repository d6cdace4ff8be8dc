"""The outbound request guard. These tests connect only to their own loopback servers."""

import json
from ipaddress import ip_address, ip_network

import pytest
import requests

from agents import webhooks
from agents.models import Resumption
from approvals.notifications import chat
from common.exceptions import InvalidInputError
from common.outbound import BlockedAddressError, is_address_allowed, validate_webhook_url
from tests.support.receivers import HttpReceiver, write_certificate

SLACK_URL = "https://hooks.slack.com/services/T000/B000/fictional"
WEBHOOK_URLS = {
    "Slack": SLACK_URL,
    "Teams": "https://prod-1.westus.logic.azure.com:443/workflows/abc/triggers/manual/paths/invoke"
    "?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=fictional",
    "DingTalk": "https://oapi.dingtalk.com/robot/send?access_token=fictional",
    "WeCom": "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=fictional",
    "Feishu": "https://open.feishu.cn/open-apis/bot/v2/hook/fictional",
    "Lark": "https://open.larksuite.com/open-apis/bot/v2/hook/fictional",
}


def post_webhook(url):
    return webhooks.post_webhook(Resumption(type="proposal.approved", payload_json="{}"), url, ["whsec_c2VjcmV0"])


def build_mattermost_url(receiver, token):
    return f"mmost://127.0.0.1:{receiver.server_port}/{token}"


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "192.0.0.100",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "ff02::1",
        "::ffff:10.0.0.1",
        "::10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "2001::1",
    ],
)
def test_non_public_address_is_blocked(address):
    assert not is_address_allowed(ip_address(address))


def test_public_and_allowlisted_addresses_are_allowed(settings):
    settings.SAYSO_WEBHOOK_ALLOW = [ip_network("10.1.0.0/16")]
    for address in ("93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822", "10.1.2.3", "::ffff:10.1.2.3"):
        assert is_address_allowed(ip_address(address))
    assert not is_address_allowed(ip_address("10.2.0.1"))


@pytest.mark.parametrize("host", ["127.0.0.1", "2130706433", "0x7f.1"])
def test_loopback_is_blocked_by_default_in_any_notation(receiver, host):
    attempt = post_webhook(f"http://{host}:{receiver.server_port}/")
    assert (attempt.fault, attempt.detail, receiver.requests) == ("blocked", "127.0.0.1", [])


def test_hostname_resolving_to_private_address_is_blocked(receiver, stub_dns):
    stub_dns(receiver)
    assert post_webhook("http://agent.test/").fault == "blocked"
    with pytest.raises(BlockedAddressError):
        chat.send_chat_message(SLACK_URL, "Hello")
    assert receiver.requests == []


def test_hostname_is_resolved_only_once(receiver, stub_dns, allow_loopback):
    resolved_hosts = stub_dns(receiver)
    assert post_webhook("http://agent.test/").succeeded
    assert resolved_hosts == ["agent.test", "127.0.0.1"]
    assert receiver.requests[0].headers["host"] == "agent.test"


def test_redirects_are_not_followed(receiver, allow_loopback):
    attempt = post_webhook(f"{receiver.url}/redirect")
    assert (attempt.status, attempt.succeeded) == (307, False)
    with pytest.raises(OSError, match="refused"):
        chat.send_chat_message(build_mattermost_url(receiver, "redirect") + "?redirect=yes", "Hello")
    assert [request.path for request in receiver.requests] == ["/redirect", "/hooks/redirect"]


def test_environment_proxies_are_ignored_inside_guard(receiver, allow_loopback, monkeypatch):
    with HttpReceiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert post_webhook(receiver.url).succeeded
        chat.send_chat_message(build_mattermost_url(receiver, "token"), "Hello")
        assert (len(receiver.requests), proxy.requests) == (2, [])
        requests.post(receiver.url, json={}, timeout=5)  # Outside the guard, like OIDC, which may need the proxy.
        assert len(proxy.requests) == 1


@pytest.mark.parametrize("path", ["hang", "drip"])
def test_endless_response_times_out(receiver, allow_loopback, settings, path):
    settings.SAYSO_WEBHOOK_TIMEOUT = 0.3
    attempt = post_webhook(f"{receiver.url}/{path}")
    assert (attempt.fault, attempt.succeeded) == ("timeout", False)
    with pytest.raises(OSError):
        chat.send_chat_message(build_mattermost_url(receiver, path), "Hello")


def test_error_response_body_is_truncated(receiver, allow_loopback):
    attempt = post_webhook(f"{receiver.url}/flood")
    assert (attempt.status, attempt.detail) == (500, "z" * 500)


def test_certificates_are_verified(tmp_path, stub_dns, allow_loopback, monkeypatch):
    certificate = write_certificate(tmp_path / "cert.pem", ["agent.test"])
    with HttpReceiver(certificate) as receiver:
        stub_dns(receiver)
        assert post_webhook("https://agent.test/").fault == "tls"
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setattr(webhooks, "_get_ssl_context", webhooks._get_ssl_context.__wrapped__)
        assert post_webhook("https://other.test/").fault == "tls"
        assert post_webhook("https://agent.test/").succeeded


@pytest.mark.parametrize(
    "url",
    [
        "agent.test/hook",
        "ftp://agent.test",
        "https://",
        "https://a b/",
        "http://a:99999",
        "https://u:p@a/",
        "http://a/\n/b",
    ],
)
def test_malformed_webhook_url_is_rejected(url):
    with pytest.raises(InvalidInputError):
        validate_webhook_url(url)


def test_urls_are_stripped():
    assert validate_webhook_url(" https://agent.test/hook\n") == "https://agent.test/hook"
    assert validate_webhook_url(" ") == ""
    assert chat.validate_channel_url(f" {SLACK_URL}\n") == SLACK_URL


@pytest.mark.parametrize(
    "url",
    [
        "json://127.0.0.1/fictional",
        "syslog://",
        "https://chat.test/fictional",
        "dingtalk://",
        f"{SLACK_URL}?template=fictional.json",
        f"{SLACK_URL}?a=1;%54emplate=fictional.json",
    ],
)
def test_invalid_channel_url_is_rejected_without_quoting_its_secret(url):
    with pytest.raises(InvalidInputError) as error:
        chat.validate_channel_url(url)
    assert "fictional" not in error.value.detail


@pytest.mark.parametrize("service", WEBHOOK_URLS)
def test_chat_service_accepts_its_native_webhook_url(service, tmp_path, stub_dns, allow_loopback, monkeypatch):
    url = WEBHOOK_URLS[service]
    certificate = write_certificate(tmp_path / "cert.pem", [url.split("/")[2].split(":")[0]])
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with HttpReceiver(certificate) as receiver:
        receiver.body = b"ok" if service == "Slack" else b'{"errcode": 0, "code": 0}'
        stub_dns(receiver)
        chat.send_chat_message(url, "差旅报销\nhttps://sayso.test/admin/")
    [request] = receiver.requests
    payload = json.dumps(request.json, ensure_ascii=False)
    assert "fictional" in request.path
    assert "差旅报销" in payload and "https://sayso.test/admin/" in payload
    assert chat.describe_channel(url).startswith(service) and "fictional" not in chat.describe_channel(url)
