import json
import random
import re

import pytest

from collector.support.masking import MASK, Masker, mask_credentials

SECRET = "Zq81xVb7Lm20PwKd93Tt"
CREDENTIALS = {
    "header": "Authorization: Bearer <>\r\nAccept: text/html",
    "basic scheme": "proxy-authorization: Basic <>",
    "header dict": "headers={'Authorization': 'Token <>', 'Accept': 'text/html'}",
    "header tuples": "[(b'x-api-key', b'<>'), (b'accept', b'text/html')]",
    "header arrays": '[["x-api-key", "<>"], ["accept", "text/html"]]',
    "name and value": '[{"name": "DB_PASSWORD", "value": "<>"}, {"name": "ACCEPT", "value": "text/html"}]',
    "cookie": "Cookie: theme=dark; sid=<>\nAccept: text/html",
    "cookie object": '{"cookies": {"sid": "<>"}, "accept": "text/html"}',
    "JSON": '{"user": {"password": "a \\" <>"}, "accept": "text/html"}',
    "truncated JSON": '{"accept": "text/html", "client_secret": "<>',
    "escaped JSON in text": 'failed: "{\\"apiKey\\": \\"a \\\\\\" <>\\", \\"accept\\": \\"text/html\\"}"',
    "repr": "login(user='ann', password='a b <>', accept='text/html')",
    "subscript": "os.environ['OPENAI_API_KEY'] = '<>'",
    "backslash in a bare value": "password=a\\b<> text/html",
    "bracket in a bare value": "password=[<> text/html",
    "inside another field's value": "auth='the request for text/html was sent with password=<> and failed'",
    "Markdown label": "- **Password:** <>\n- **Accept:** text/html",
    "Markdown label before the colon": "**API key**: `<>` text/html",
    "SQL": "CREATE USER ann WITH PASSWORD '<>'; -- text/html",
    "form fields": "password1=<>&password_confirmation=<>&accept=text/html",
    "password hash": '{"passwordHash": "<>", "accept": "text/html"}',
    "YAML": "db:\n  passwd: <>\n  accept: text/html",
    "XML": "<password><></password><accept>text/html</accept>",
    "prose": "my password is <>, accept text/html",
    "URL user info": "postgresql://app:p@<>@db:5432/text/html",
    "URL query": "GET https://example.com/v1?access_token=<>&accept=text/html",
    "URL key": "https://example.com/v1?key=<>&accept=text/html",
    "signed URL": "https://example.com/a?X-Amz-Signature=<>&accept=text/html",
    "connection string": "Server=db;Pwd=<>;Accept=text/html",
    "environment": "AWS_SECRET_ACCESS_KEY=<> DB_PASS=<> deploy text/html",
    "flag": "deploy --api-key <> --accept text/html",
    "token flag": "deploy --gh_token <> --accept text/html",
    "token after a space": "token = <> text/html",
    "token with a prefix like first": "thirst_token=<> text/html",
    "auth key": "auth_key=<> text/html",
    "argv": '["deploy", "--token", "<>", "text/html"]',
    "argv repr": "Command '['deploy', '--password', '<>', 'text/html']' failed",
    "curl": "curl -s -u ann:<> https://example.com/text/html",
    "mysql": "mysql -u root -p<> text/html",
    "bearer": "rejected bearer <> for text/html",
    "OpenAI key": "Incorrect API key provided: sk-proj-<>. Accept text/html",
    "key after an escape": "'first\\nsk-ant-api03-<>' text/html",
    "GitHub token": "remote: ghp_<> is revoked",
    "Slack token": "xoxb-1234-<>",
    "Slack URL": "https://hooks.slack.com/services/T01/B01/<>",
    "Google key": "AIza<>abcdefghijklmno",
    "JWT": "got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.<> for text/html",
    "private key": "-----BEGIN RSA PRIVATE KEY-----\n<>\n-----END RSA PRIVATE KEY-----\ntext/html",
}
PERSONAL_DATA = [
    *("ann.lee+shop@mail.example.co.uk", "jörg@müller.example", "ann%40example.com"),
    *("4111 1111 1111 1111", "5555-5555-5555-4444", "378282246310005", "3782 822463 10005", "2223003122003222"),
    *("+1 (415) 555-0132", "+442079460958", "(415) 555-0132", "415-555-0132", "020 7946 0958", "01 99 00 12 34"),
]
ORDINARY_TEXT = [
    '{"max_tokens": 4096, "input_tokens": 123456789, "token_count": 12, "time_to_first_token": 0.123456789012345678}',
    '{"logprobs": [{"token": "information", "logprob": -0.4111111111111111}], "next_page_token": "CiAKGjBpNDd2Nmp2"}',
    '{"properties": {"password": {"type": "string"}}, "required": ["password", "email"]}',
    '{"api_key": null, "has_password": true, "key": "customer-12345678", "prompt": "Enter your password:"}',
    "failed: {'prompt': 'Enter your password:', 'retries': 3}",
    "**Password:** required. password: ******** password_length=12",
    "Unexpected token: identifier_name. The password is incorrect. Bearer authentication failed.",
    "Invalid API key: check your account. input_token=123456 first_pass: true",
    "PWD=/home/app task-1234567890abcdef1234 npm_package_description pip install sk-learn",
    "2027-01-04T10:00:00.120+00:00 2027-01-04 10:00:00 1799056800 1799056800120 1799056800120000 1799056800120000000",
    "4bf92f3577b34da6a3ce929d0e0e4736 550e8400-e29b-41d4-a716-446655440000 call_4111111111111111 4111111111111112",
    "gpt-4o-2024-08-06 react@18.2.0 192.168.100.200:4317 https://example.com:8443/a +37.7749295 1,234,567.89",
    "Limit 30000, Used 29500, Requested 1200. Please try again in 1.4s. 04-01-2027",
]


def wrap_in_json(text, depth):
    for _ in range(depth):
        text = json.dumps({"content": f"{text}"})
    return text


@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("template", CREDENTIALS.values(), ids=CREDENTIALS.keys())
def test_credential_is_masked_and_the_rest_is_kept(template, depth):
    masked = mask_credentials(wrap_in_json(template.replace("<>", SECRET), depth))

    for _ in range(depth):
        masked = json.loads(masked)["content"]
    assert SECRET not in masked
    assert MASK in masked
    assert ("text/html" in masked) == ("text/html" in template)
    assert mask_credentials(masked) == masked


def test_values_that_are_not_random_text_are_masked():
    assert mask_credentials("GITHUB_TOKEN=abcdefghij DB_PASS=hunter2") == "GITHUB_TOKEN=[REDACTED] DB_PASS=[REDACTED]"
    assert mask_credentials("id AKIAIOSFODNN7EXAMPLE.") == "id [REDACTED]."
    assert mask_credentials('{"password": 1234, "token": 1234}') == '{"password":"[REDACTED]","token":1234}'


@pytest.mark.parametrize("value", PERSONAL_DATA)
def test_personal_data_is_masked_only_on_request(value):
    masker = Masker(personal_data=True)
    text = f"Use:\n{value}. Thanks"

    assert masker.mask_text(text) == "Use:\n[REDACTED]. Thanks"
    assert json.loads(masker.mask_text(json.dumps([text]))) == ["Use:\n[REDACTED]. Thanks"]
    assert masker.mask_text(f"got {text!r}") == "got 'Use:\\n[REDACTED]. Thanks'"
    assert mask_credentials(text) == text


def test_address_after_a_backslash_is_masked():
    assert Masker(personal_data=True).mask_text("CORP\\ann@example.com") == "CORP\\[REDACTED]"


def test_json_numbers_keys_and_named_fields_are_masked():
    text = '{"pan": 4111111111111111, "phone": "4155550132", "ann@example.com": 1, "count": 4155550132}'

    masked = json.loads(Masker(personal_data=True).mask_text(text))

    assert masked == {"pan": MASK, "phone": MASK, MASK: 1, "count": 4155550132}


@pytest.mark.parametrize("text", ORDINARY_TEXT)
def test_ordinary_text_is_unchanged(text):
    assert Masker(personal_data=True).mask_text(text) == text


def test_overlapping_patterns_give_one_mask_and_empty_matches_none():
    masker = Masker(patterns=[re.compile("ORD-[0-9]+"), re.compile("[0-9]*")])

    assert masker.mask_text("see ORD-123 now") == "see [REDACTED] now"


def test_removed_key_is_dropped_from_nested_json():
    masker = Masker(credentials=False, removed_keys=["user.email"])

    assert masker.mask_text('{"a": [{"user.email": "x", "password": "y"}]}') == '{"a":[{"password":"y"}]}'


def test_json_beyond_the_recursion_limit_is_masked_as_text():
    assert SECRET not in mask_credentials("[" * 5000 + json.dumps({"password": SECRET}) + "]" * 5000)


def test_random_fragments_never_raise_and_json_stays_valid():
    rng = random.Random(1)
    fragments = [*"\"'\\:=,[]{} \n@\ud800é", "password", "token", "--", "cookie", "authorization", "4111", SECRET]
    masker = Masker(personal_data=True)
    for _ in range(2000):
        text = "".join(rng.choices(fragments, k=rng.randrange(20)))
        masker.mask_text(text)
        encodable_text = text.replace("\ud800", "")
        assert json.loads(masker.mask_text(json.dumps([encodable_text]))) == [masker.mask_text(encodable_text)]


@pytest.mark.parametrize("template", ['{"password": "<>", "password": null}', '[{"a": "token=<>", "a": "x"}]'])
def test_earlier_value_of_a_repeated_json_key_is_not_kept(template):
    assert SECRET not in mask_credentials(template.replace("<>", SECRET))


REMOVED_KEY_TEMPLATES = {
    "repr": "{'user.email': '<>', 'page': 2}",
    "bytes in a repr": "{'user.email': b'<>', 'page': 2}",
    "repr in a repr": """["x", '{\\'user.email\\': \\'<>\\', \\'page\\': 2}']""",
    "repr in JSON": """["{'user.email': '<>', 'page': 2}"]""",
    "JSON with NaN": '{"user.email": "<>", "page": NaN}',
    "JSON in prose": 'Rejected {"page": 2, "user.email": "<>"}',
    "truncated JSON": '{"page": 2, "user.email": "<>',
    "pair": "[('user.email', '<>'), ('page', 2)]",
    "keyword argument": "Query(user.email='<>', page=2)",
    "subscript": "attributes['user.email'] = '<>'; page = 2",
    "query string": "/find?user.email=<>&page=2",
    "log line": "user.email=<> page=2",
    "YAML": "user.email: <>\npage: 2",
}


@pytest.mark.parametrize("template", REMOVED_KEY_TEMPLATES.values(), ids=REMOVED_KEY_TEMPLATES.keys())
def test_value_of_a_removed_key_is_masked_outside_valid_json(template):
    masker = Masker(credentials=False, removed_keys=["user.email"])

    assert masker.mask_text(template.replace("<>", "ann@shop")) == template.replace("<>", "[REDACTED]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{'owner': ['a]', {'b': (1, 2)}], 'page': 2}", "{'owner': [REDACTED], 'page': 2}"),
        ("{'owner': User(name='a', id=1)}", "{'owner': [REDACTED]}"),
        ("{'owner': ['a', 'b", "{'owner': [REDACTED]"),
        ("owner: Ann O'Brien\npage: 2", "owner: [REDACTED]\npage: 2"),
        (repr(json.dumps({"owner": 'a "b" c'})), '\'{"owner": "[REDACTED]'),
        ('[{"key": "owner", "value": {"stringValue": "a"}}]', '[{"key":"owner"}]'),
        (json.dumps({"prénom": "a", "page": 2}), '{"page":2}'),
        ("{'co_owner': 'a', 'owner.id': 1, 'role': 'owner'}", "{'co_owner': 'a', 'owner.id': 1, 'role': 'owner'}"),
    ],
)
def test_removed_key_loses_its_whole_value_and_nothing_else(text, expected):
    assert Masker(credentials=False, removed_keys=["owner", "prénom"]).mask_text(text) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r'"ssn":\s*"[^"]+"', '{[REDACTED], "page": 2}'),
        (r'(?<="ssn": ")[^"]+', '{"ssn": "[REDACTED]", "page": 2}'),
        (r"12.*", '{"ssn":"[REDACTED]","page":2}'),
    ],
)
def test_pattern_is_masked_in_json_whether_or_not_it_includes_syntax(pattern, expected):
    assert Masker(patterns=[re.compile(pattern)]).mask_text('{"ssn": "12a", "page": 2}') == expected
