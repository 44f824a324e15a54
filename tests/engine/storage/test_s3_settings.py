import os

import pytest
from msgspec.structs import replace
from support.recordings import group_for

from feedbench.engine.storage import proxies, s3_settings
from feedbench.workloads.errors import Refusal

TARGET = group_for(1, 1).with_target(folder="s3://bench/data").target


@pytest.fixture
def given(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith(("AWS_", "S3_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return lambda **variables: [monkeypatch.setenv(name, str(value)) for name, value in variables.items()]


def test_the_endpoints_variables_count_in_mlpstorages_order(given, tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbf# rack 1\r\nhttp://f1:9000/\r\n\r\n http://f2 # new\r\n")
    for variables, urls in [
        ({"S3_ENDPOINT": "http://[fd00::1]:80"}, ["http://[fd00::1]:80"]),
        ({"AWS_ENDPOINT_URL": "https://aws/"}, ["https://aws"]),
        ({"S3_ENDPOINT_FILE": tmp_path / "list"}, ["http://f1:9000", "http://f2"]),
        ({"S3_ENDPOINT_TEMPLATE": "http://n{09...10}:9000"}, ["http://n09:9000", "http://n10:9000"]),
        ({"S3_ENDPOINT_URIS": "http://a, http://b,"}, ["http://a", "http://b"]),
    ]:
        given(**variables)
        assert s3_settings.endpoints() == urls


@pytest.mark.parametrize("text", ["a:9000", "http://n{1...999999999}", "http://n{2...1}", "http://n{a...b}", ","])
def test_a_bad_endpoint_is_refused_by_its_variable(given, text):
    given(S3_ENDPOINT_TEMPLATE=text)
    with pytest.raises(Refusal, match="S3_ENDPOINT_TEMPLATE"):
        s3_settings.endpoints()


def test_variables_beat_the_profile_and_other_hosts_need_no_file(given, tmp_path):
    (tmp_path / ".aws/config").write_text("[default]\nregion=r1\ns3 =\n  addressing_style = path\n")
    (tmp_path / ".aws/credentials").write_text("[default]\r\nAWS_ACCESS_KEY_ID = k\r\naws_secret_access_key = a%b \r\n")
    given(AWS_PROFILE="default")
    passed = s3_settings.to_pass_on(TARGET)
    assert [passed[name] for name in (*s3_settings.KEYS, "AWS_REGION", "AWS_PROFILE")] == ["k", "a%b", "", "r1", ""]
    given(AWS_ACCESS_KEY_ID="own", AWS_SECRET_ACCESS_KEY="too", AWS_REGION="r2")
    assert (s3_settings.keys(TARGET), s3_settings.region()) == (("own", "too", ""), "r2")


@pytest.mark.parametrize(
    ("text", "words"),
    [("[other]", "no such profile"), ("[profile p]\nsso_session = x", "export-credentials"), ("hush", "Cannot read")],
)
def test_a_profile_that_cannot_serve_is_explained(given, tmp_path, text, words):
    (tmp_path / ".aws/config").write_text(text)
    given(AWS_PROFILE="p")
    with pytest.raises(Refusal, match=words) as refusal:
        s3_settings.keys(TARGET)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("no_proxy", "exempt"), [("", False), ("*", True), (".lab.org", True), ("b.org", False), ("s3.lab.org:90", True)]
)
def test_no_proxy(given, no_proxy, exempt):
    given(http_proxy="squid:3128", no_proxy=no_proxy)
    assert proxies.proxy_for("http://s3.lab.org:90") == ("http://squid:3128", exempt)


@pytest.mark.parametrize(
    "text",
    [
        "[default]\nendpoint_url = http://lab:9000",
        "[default]\nendpoint_url = http://other\nservices = own\n[services own]\ns3 =\n  endpoint_url = http://lab:9000",
    ],
)
def test_the_default_profiles_endpoint_counts_also_with_keys_from_variables(given, tmp_path, text):
    (tmp_path / ".aws/config").write_text(text)
    given(AWS_ACCESS_KEY_ID="on", AWS_SECRET_ACCESS_KEY="site")
    assert s3_settings.endpoints() == ["http://lab:9000"]


def test_the_default_profiles_keys_give_way_to_instance_credentials(given, tmp_path):
    (tmp_path / ".aws/credentials").write_text("[default]\naws_access_key_id = k\naws_secret_access_key = s\n")
    assert [s3_settings.keys(replace(TARGET, instance_credentials=asked))[0] for asked in (False, True)] == ["k", ""]


@pytest.mark.parametrize(
    ("bucket", "variables", "endpoint", "url"),
    [
        ("bench", {}, None, "https://bench.s3.us-east-1.amazonaws.com"),
        ("a.b", {"AWS_REGION": "eu-west-1"}, None, "https://s3.eu-west-1.amazonaws.com/a.b"),
        ("bench", {"AWS_REGION": "cn-north-1"}, None, "https://bench.s3.cn-north-1.amazonaws.com.cn"),
        ("b--use1-az4--x-s3", {}, None, "https://b--use1-az4--x-s3.s3express-use1-az4.us-east-1.amazonaws.com"),
        ("bench", {}, "http://lab:9000", "http://lab:9000/bench"),
        ("bench", {"AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true"}, "http://lab:9000", "http://bench.lab:9000"),
        ("bench", {}, "https://oss-cn-beijing.aliyuncs.com", "https://bench.oss-cn-beijing.aliyuncs.com"),
    ],
)
def test_a_buckets_address(given, bucket, variables, endpoint, url):
    """Working one out makes no request."""
    given(**variables)
    assert s3_settings.bucket_url(replace(TARGET, folder=f"s3://{bucket}/x"), endpoint) == url
