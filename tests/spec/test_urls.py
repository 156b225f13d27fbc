import pytest

from outhaul.spec.urls import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot read sftp://alice:hunter2@host/a: denied", "cannot read sftp://host/a: denied"),
        ("sftp://alice:open sesame@host/a", "sftp://host/a"),
        ("'az://box/a?sig=hunter2' is gone", "'az://box/a?...' is gone"),
        ("abfss://alice:hunter2@host/a", "abfss://host/a"),
        ("abfss://alice@hunter2@host/a", "abfss://host/a"),
        ("topaz://hunter2@host/a", "topaz://host/a"),
        ("https://host/my jobs.yaml?hunter2", "https://host/my jobs.yaml?..."),
    ],
)
def test_passwords_and_signatures_are_hidden(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/take?.csv",
        "s3://bucket/a@b",
        "abfss://data@archive.dfs.core.windows.net/a",
        "cannot read zip://a::AZ://my-data@archive.blob.core.windows.net: denied",
        "s3://bucket: denied to a@b",
        "sftp://host:22 refused a@b",
        "Did you mean https://host/a? Check it.",
    ],
)
def test_what_only_looks_like_a_password_or_a_signature_is_shown(text):
    assert redact(text) == text
