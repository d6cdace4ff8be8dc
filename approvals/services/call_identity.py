"""Reduce a call's arguments to the values that identify it, so that a reworded repeat has the same digest.

An action may have no policy, so argument names are the evidence. An ambiguous value counts as free text: that can
flag a different call, whereas the opposite error would miss a repeat.
"""

import re
from contextlib import suppress
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context
from functools import cache, lru_cache
from typing import Any

from approvals import digests
from approvals.policy.schema import Action
from approvals.policy.values import EvaluationError, normalize_name, parse_number

# Names of arguments that an agent rewords or regenerates when it repeats a call.
_FREE_TEXT_NAME = re.compile(
    r"\b(memo|note|comment|remark|reason|purpose|description|desc|narrative|justification|explanation|detail|summary"
    r"|subject|title|message|msg|body|text|content|idempotency|nonce|timestamp)s?\b(?! (id|number|no|code|type)s?\b)"
    r"|备注|摘要|说明|用途|附言|事由|原因|标题|主题|内容"
)
# Names of arguments that identify a party, a document or a target, even if the value has several words.
_IDENTIFIER_NAME = re.compile(
    r"\b(payee|payer|supplier|vendor|merchant|beneficiary|recipient|counterparty|creditor|customer|client|employee"
    r"|company|user|name|to|from|address|account|iban|invoice|bill|order|reference|ref|id|number|no|code|amount"
    r"|date|path|file|filename|source|destination|url|command|cmd|query|sql)s?\b"
    r"|收款|付款|供应商|客户|员工|公司|姓名|名称|户名|账号|账户|发票|订单|编号|金额"
)
_NAME_SEPARATOR = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_SEVERAL_WORDS = re.compile(r"\S\s+\S|[\u3040-\u30ff\u4e00-\u9fff]{2}")
_NON_NUMERIC_LETTER = re.compile(r"[a-df-zA-DF-Z]")  # No number contains one, and a failed parse is slow.
_EXACT_CONTEXT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def compute_identity_key(action: Action, arguments: dict[str, Any]) -> str:
    """Return a keyed digest of `arguments` that ignores free text, spelling, list order and the action's reference."""
    identifying_paths = {action.amount, action.currency, *action.counterparty}
    ignored_paths = {action.reference, *action.free_edit} - identifying_paths
    normalize_text = cache(_normalize_scalar)  # Line items tend to repeat their dates, units and prices.

    def normalize_value(value: object, path: str, name: str, is_identifying: bool) -> object:
        if value is None or path in ignored_paths:
            return None
        is_identifying = is_identifying or path in identifying_paths
        if not isinstance(value, (dict, list)):
            normalize_scalar = normalize_text if isinstance(value, str) else _normalize_scalar
            return normalize_scalar(value, is_identifying or _classify_name(name[:100]))
        prefix = f"{path}." if path else ""
        if isinstance(value, dict):
            return {
                key: member
                for key in sorted(value)
                if (member := normalize_value(value[key], prefix + key, key, is_identifying))
            }
        items = [normalize_value(item, f"{prefix}{index}", name, is_identifying) for index, item in enumerate(value)]
        return sorted(filter(None, items), key=repr)

    return digests.compute_keyed_digest("identity", action.name, normalize_value(arguments, "", "", False))


@lru_cache(maxsize=1024)
def _classify_name(name: str) -> bool | None:
    """Return True if `name` denotes an identifier, False if it denotes free text, and None if it is not recognized."""
    words = _NAME_SEPARATOR.sub(" ", name).lower()
    if _FREE_TEXT_NAME.search(words):
        return False
    return True if _IDENTIFIER_NAME.search(words) else None


def _normalize_scalar(value: object, is_identifier: bool | None) -> str | None:
    """Return one spelling for equal numbers and for equal text, or None if `value` is free text."""
    if is_identifier is False:
        return None
    if not (isinstance(value, str) and _NON_NUMERIC_LETTER.search(value)):
        with suppress(EvaluationError):
            number = parse_number(value.replace(",", "") if isinstance(value, str) else value)
            return str(number.normalize(_EXACT_CONTEXT))
    text = str(value)
    return None if is_identifier is None and _SEVERAL_WORDS.search(text) else normalize_name(text)
