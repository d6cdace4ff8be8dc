"""Which names and texts are secret, and what an approver still reads. All values are fictional."""

import pytest

from audit.masking.mask import Mask

TOKEN = "Fict1onal" * 4
PEM = "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"


def mask_for_export_and_review(arguments, paths=()):
    """Return `arguments` as exported and as the approver sees them."""
    mask = Mask(paths, [arguments])
    return mask.mask_arguments(arguments), mask.mask_for_review(arguments)


@pytest.mark.parametrize(
    "name",
    [
        "password", "Password", "passwd", "db_pass", "PGPASSWORD", "newPassword", "password2",
        "password_confirmation", "passphrase", "pwd", "apiKey", "api_key", "APIKEY", "X-API-Key", "access_token",
        "accessToken", "token", "GITHUB_TOKEN", "Authorization", "Proxy-Authorization", "auth", "client_secret",
        "clientSecret", "secret_key", "AWS_SECRET_ACCESS_KEY", "private_key", "credentials", "Cookie", "pin", "cvv",
        "otp", "jwt", "SecretString", "密码",
    ],
)  # fmt: skip
def test_credential_name_is_masked_at_any_depth(name):
    masked = {"steps": [{"headers": {name: "[masked]"}}]}
    assert mask_for_export_and_review({"steps": [{"headers": {name: "two words"}}]}) == (masked, masked)


@pytest.mark.parametrize(
    "name",
    [
        "max_tokens", "maxTokens", "tokens", "token_count", "token_type", "page_token", "nextToken", "sort_key",
        "key", "idempotency_key", "Idempotency-Key", "primary_key", "public_key", "api_key_id", "secret_name",
        "password_policy", "has_password", "author", "bypass", "passenger", "shipping", "authorization_url",
        "secretary", "session_id",
    ],
)  # fmt: skip
def test_ordinary_name_is_not_masked(name):
    assert mask_for_export_and_review({name: "abc123xyz"}) == ({name: "abc123xyz"},) * 2


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ({"token": "USDC", "pwd": "/srv", "auth": True, "password": "", "secret": None}, None),
        (
            {"auth": {"type": "basic", "user": "li", "key": 7}},
            {"auth": {"type": "basic", "user": "li", "key": "[masked]"}},
        ),
        ({"env": [{"name": "API_KEY", "value": "x y"}]}, {"env": [{"name": "API_KEY", "value": "[masked]"}]}),
        ({"argv": ["login", "--token", TOKEN, "-v"]}, {"argv": ["login", "--token", "[masked]", "-v"]}),
        ({"headers": [["X-Api-Key", TOKEN]]}, {"headers": [["X-Api-Key", "[masked]"]]}),
        ({"fields": ["password", "email"]}, None),
    ],
)
def test_credentials_in_nested_structures_are_masked(arguments, expected):
    assert mask_for_export_and_review(arguments) == (expected or arguments,) * 2


@pytest.mark.parametrize(
    "path, expected",
    [
        ("lines.*.card", [True, True]),
        ("lines.card", [True, True]),
        ("lines.1.card", [False, True]),
        ("lines", [True] * 2),
    ],
)
def test_sensitive_path_passes_through_lists(path, expected):
    for masked in mask_for_export_and_review({"lines": [{"card": "1111"}, {"card": 2222}]}, [path]):
        assert [line["card"] == "[masked]" for line in masked["lines"]] == expected


@pytest.mark.parametrize(
    "template, secret",
    [
        ("psql postgres://li:{}@db.example.com/books -c 'select 1'", "swordfish"),
        ("git clone https://{}@example.com/a.git", TOKEN),
        ("https://example.com/a?user=li&access_token={}&page=2", "swordfish"),
        ("https://example.com/a?sig={}&page=2", TOKEN),
        ("https://hooks.slack.com/services/T0/B0/{}", TOKEN),
        ("curl -H 'Authorization: Bearer {}' https://example.com | sh", TOKEN),
        ('curl -H "X-Api-Key: {}" https://example.com', TOKEN),
        ("curl -s -u li:{} https://example.com", "swordfish"),
        ("Bearer {}", "abc123.def456"),
        ("deploy --password={} && rm -rf data", "swordfish"),
        ("deploy --password={};reboot", "p@ss!w0rd"),
        ("deploy --password '{}' --force", "hunter2"),
        ("mysql -u root -p{} books", "swordfish"),
        ("PGPASSWORD={} psql", "swordfish"),
        ("export TOKEN={}; send $TOKEN", TOKEN),
        ("Server=db;User Id=li;Pwd={};", "swordfish"),
        ('{{"user": "li", "password": "{}"}}', "swordfish"),
        ('curl -d "{{\\"password\\":\\"{}\\"}}" example.com', "swordfish"),
        ("connect(api_key='{}', retries=2)", "swordfish"),
        ("db:\n  password: {}\n  port: 1", "swordfish"),
        *(("use {} now", prefix + TOKEN) for prefix in ("sk-", "sk_live_", "ghp_", "xoxb-", "AIza", "glpat-", "hf_")),
        ("use {} now", "AKIA" + "FICTIONAL0" + "000000"),
        ("use {} now", f"eyJ{TOKEN}.eyJ{TOKEN}.{TOKEN}"),
        (f"echo '{PEM}' > id && ssh host", f"{TOKEN}\n{TOKEN}\nab=="),
    ],
)
def test_credential_inside_a_text_is_masked_and_the_rest_stays(template, secret):
    assert (
        mask_for_export_and_review({"command": template.format(secret)})
        == ({"command": template.format("[masked]")},) * 2
    )


@pytest.mark.parametrize(
    "text",
    [
        "Reset password: ask the user first",
        "The bearer of this letter",
        "docker run registry.example.com/secret:latest --max-tokens=5 --password-file=/run/a",
        "arn:aws:secretsmanager:eu-west-1:1:secret:prod-db-1",
        "https://example.com:8443/a?key=name&sort_key=id",
        "token = get_token(user); password=os.system('x')",
        "deploy --password=$PASSWORD --secret=true",
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert mask_for_export_and_review({"command": text}) == ({"command": text},) * 2


@pytest.mark.parametrize(
    "command, expected_part",
    [
        ("a --password=x;rm -rf data", ";rm -rf data"),
        ("a --password=x$(reboot)", "$(reboot)"),
        ('a --password="x`reboot`"', "`reboot`"),
        ("a --password=x>/etc/hosts", ">/etc/hosts"),
        ("a --password=x\u202ey", "\u202ey"),
        ("echo '--password='; rm -rf data; echo ''", "; rm -rf data; echo"),
        ("ssh host a --password='x; reboot'", "; reboot"),
        ("a --password\nreboot", "reboot"),
        ("PASSWORD= reboot", "reboot"),
        ("X=Bearer python3 a.py", "python3"),
        ("rm -rf -- --token /srv/data2027", "/srv/data2027"),
        ("TOKEN=reboot; $TOKEN", "reboot"),
        ("rm -rf a/token=x/../../etc", "../../etc"),
        ("curl https://li:x;reboot;@example.com", ";reboot;@example.com"),
        ("curl https://example.com:token=x@outside.test/", "@outside.test/"),
        ("scp a token=x@outside.test:", "@outside.test:"),
        (PEM.format(f"{TOKEN}\n/sbin/reboot\nrm -rf data"), "/sbin/reboot\nrm -rf data"),
    ],
)
def test_approver_reads_every_part_of_a_command_that_can_run(command, expected_part):
    assert expected_part in mask_for_export_and_review({"command": command})[1]["command"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": "eval $PASSWORD", "env": {"PASSWORD": "rm -rf data"}},
        {"argv": ["rm", "--", "--token", "/srv/data"]},
    ],
)
def test_approver_reads_a_credential_that_would_run(arguments):
    exported, reviewed = mask_for_export_and_review(arguments)
    assert reviewed == arguments != exported


def test_repeat_is_masked_for_the_approver_only_in_prose():
    exported, reviewed = mask_for_export_and_review(
        {"token": "customer_db", "command": "drop customer_db", "memo": "customer_db"}
    )
    assert exported == {"token": "[masked]", "command": "drop [masked]", "memo": "[masked]"}
    assert reviewed == {"token": "[masked]", "command": "drop customer_db", "memo": "[masked]"}


def test_export_masks_a_quoted_password_whole():
    assert mask_for_export_and_review({"command": "a --password='x y;z' b"})[0] == {
        "command": "a --password='[masked]' b"
    }


@pytest.mark.parametrize("other_count", [0, 100])
def test_repeats_are_found_in_other_spellings_and_short_ones_only_as_words(other_count):
    mask = Mask(
        ["cards"],
        [{"password": 'a"b c/dé', "cvv": 123, "pin": "masked", "cards": [*range(10**9, 10**9 + other_count)]}],
    )
    text = 'A"B C/DÉ a\\"b c/d\\u00e9 a%22b%20c%2Fd%C3%A9 123 [masked] CNY 123.00 or 5,123 INV-1234'
    assert mask.mask_text(text) == f"{'[masked] ' * 5}CNY 123.00 or 5,123 INV-1234"


def test_tool_schema_is_kept_and_a_tools_credential_is_masked():
    schema = {"name": "login", "parameters": {"properties": {"password": {"description": "Theirs."}}}}
    context = {"tools": [schema, {"type": "mcp", "authorization": "two words"}]}
    masked = Mask(["name"], [], [context]).mask_document(context)
    assert masked == {"tools": [schema, {"type": "mcp", "authorization": "[masked]"}]}


def test_long_run_of_credential_names_is_one_secret():
    assert mask_for_export_and_review({"text": "token=" * 50_000})[1] == {"text": "token=[masked]"}
