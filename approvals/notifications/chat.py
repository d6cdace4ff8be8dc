"""Chat channels, through Apprise."""

import logging
import re
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

from django.conf import settings
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop
from requests import Response

from common.exceptions import InvalidInputError
from common.outbound import guard_outbound_requests

if TYPE_CHECKING:
    from apprise import NotifyBase

# Below these levels they log full URLs, which contain the channels' secrets.
logging.getLogger("apprise").setLevel(logging.WARNING)
logging.getLogger("urllib3").setLevel(logging.ERROR)

# Apprise can also write files, run desktop programs and open raw sockets. Only these HTTP services are allowed.
SERVICE_URL_PATTERNS = {
    "Slack": r"slack://|https://hooks\.slack\.com/",
    "Teams": r"workflows?://|https://[\w.-]+\.(logic\.azure|powerplatform)\.\w+[:/]",
    "DingTalk": r"dingtalk://|https://oapi\.dingtalk\.com/",
    "WeCom": r"wecombot://|https://qyapi\.weixin\.qq\.com/",
    "Feishu": r"feishu://|https://open\.feishu\.cn/",
    "Lark": r"lark://|https://open\.larksuite\.com/",
    "Mattermost": r"mmosts?://",
}
# The URL formats that these services issue, which Apprise does not parse.
_URL_REWRITES = {
    r"https://oapi\.dingtalk\.com/robot/send\?access_token=(\w+)": r"dingtalk://\1",
    r"https://open\.feishu\.cn/open-apis/bot/v2/hook/([\w-]+)/?": r"feishu://\1",
}
# These services report an error inside an HTTP 200. The first of the members that is present is 0 on success.
_RESULT_CODE_MEMBERS = {
    **dict.fromkeys(["DingTalk", "WeCom"], ("errcode",)),
    **dict.fromkeys(["Feishu", "Lark"], ("code", "StatusCode")),
}
_SEND_ERROR_MESSAGE = gettext_noop("The service could not be reached, or refused the message.")


def validate_channel_url(url: str) -> str:
    """Return `url` stripped, if it is a valid channel. Errors never quote it, since it contains a secret."""
    url = url.strip()
    _build_plugin(url)
    return url


def describe_channel(url: str) -> str:
    return f"{_detect_service(url) or '?'} {compute_recipient_key(url)[-6:]}"


def compute_recipient_key(url: str) -> str:
    """Return a keyed digest that identifies the channel without revealing the secret in `url`."""
    return "chat:" + salted_hmac("channel", url, secret=settings.SAYSO_DIGEST_KEY, algorithm="sha256").hexdigest()[:16]


def send_chat_message(url: str, text: str) -> bool:
    """Return whether the service confirmed that it posted `text`; raise OSError or InvalidInputError on failure."""
    plugin, service = _build_plugin(url), _detect_service(url)
    plugin.redirects, plugin.verify_certificate = False, True
    plugin.socket_read_timeout = settings.SAYSO_WEBHOOK_TIMEOUT
    if service == "Teams":  # It renders only Markdown, which links no bare URL and ignores a single newline.
        text = re.sub(r"https?://\S+", r"[\g<0>](\g<0>)", text).replace("\n", "\n\n")
    with guard_outbound_requests() as responses:
        is_accepted = plugin.notify(body=text)
    # Apprise's result is not enough: it is true for a 202, for a proxy's page and, before 2.5, for an error code.
    is_confirmed = bool(responses) and _check_response(service, responses[-1])
    if not is_accepted:
        raise OSError(_SEND_ERROR_MESSAGE)
    return is_confirmed


def _check_response(service: str, response: Response) -> bool:
    """Return whether `response` confirms that the message was posted; raise OSError if its body shows a failure."""
    if response.status_code not in (200, 201):  # A Teams workflow returns 202 before it runs.
        return False
    if service in _RESULT_CODE_MEMBERS:
        body = _read_json_object(response)
        code = next((body[name] for name in _RESULT_CODE_MEMBERS[service] if name in body), None)
        if code not in (0, "0"):
            raise OSError(f"{service} error {code}" if isinstance(code, int) else _SEND_ERROR_MESSAGE)
    elif service == "Slack" and response.content != b"ok":
        body = _read_json_object(response)
        if body.get("ok") is not True:
            raise OSError(_SEND_ERROR_MESSAGE)
        return "ts" in body  # A posted message has a timestamp. A workflow trigger's response has none.
    return True


def _read_json_object(response: Response) -> dict[str, object]:
    """Return the body of `response`, or {} if it is not a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(body := response.json(), dict):
            return body
    return {}


def _detect_service(url: str) -> str:
    return next((name for name, pattern in SERVICE_URL_PATTERNS.items() if re.match(pattern, url)), "")


def _build_plugin(url: str) -> "NotifyBase":
    import apprise  # Slow to import, and most processes never need it.

    if not (service := _detect_service(url)):
        detail = _("A channel is the webhook address of one of these services: %s.") % ", ".join(SERVICE_URL_PATTERNS)
        raise InvalidInputError(detail, field="channels")
    for pattern, replacement in _URL_REWRITES.items():
        url = re.sub(f"^{pattern}$", replacement, url)
    # A template is a file or URL that Apprise would read and send.
    if "template" in {name.lower().strip() for name in parse_qs(url.partition("?")[2].replace(";", "&"))}:
        raise InvalidInputError(_("A channel cannot have a template."), field="channels")
    asset = apprise.AppriseAsset(app_id="Sayso", app_desc="Sayso", image_url_mask="", image_url_logo="")
    plugin = apprise.Apprise.instantiate(url, asset=asset)
    if plugin is None:
        detail = _("This %s address is incomplete. Copy the whole webhook address again.") % service
        raise InvalidInputError(detail, field="channels")
    return plugin
