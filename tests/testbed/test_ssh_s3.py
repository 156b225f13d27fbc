import os
import shlex

import pytest

from tests.testbed.test_vm import on

pytestmark = pytest.mark.slow

FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"


def fetch(bed, url):
    return on(bed, shlex.join(["python3", "-c", FETCH, url])).strip()


def signed_greeting(bed):
    bed.store.put(f"{bed.url}/a", b"hello")
    place = {"Bucket": os.environ["OUTHAUL_TEST_BUCKET"], "Key": "a"}
    return bed.store.client.generate_presigned_url("get_object", place)


def test_host_reads_the_store_only_with_a_signed_url_and_has_no_keys(ssh_s3):
    url = signed_greeting(ssh_s3)
    assert (fetch(ssh_s3, url), fetch(ssh_s3, url.partition("?")[0])) == ("hello", "")
    ssh_s3.store.client.list_buckets()
    seen = [(each.from_vm, each.status) for each in ssh_s3.store.requests]
    assert seen == [(True, 200), (True, 403), (False, 200)]
    variables = on(ssh_s3, "env")
    assert "HOME=" in variables
    assert "AWS_" not in variables


def test_way_to_the_store_can_be_cut_and_outlasts_a_reboot(ssh_s3):
    url, vm = signed_greeting(ssh_s3), ssh_s3.hosts["node1"]
    wire = vm.let_reach(ssh_s3.store.port)
    wire.cut()
    assert fetch(ssh_s3, url) == ""
    wire.mend()
    vm.reboot()
    assert fetch(ssh_s3, url) == "hello"


def test_unfinished_upload_is_a_leftover(ssh_s3):
    ssh_s3.store.client.create_multipart_upload(Bucket=os.environ["OUTHAUL_TEST_BUCKET"], Key="a")
    assert ssh_s3.leftovers() == [f"unfinished upload to {ssh_s3.url}/a"]
