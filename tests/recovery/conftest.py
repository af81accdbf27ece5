import pytest

import servers

from . import outside


@pytest.fixture
def cluster():
    with servers.dolmen(**outside.S3_CREDENTIALS) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def s3():
    with outside.seaweedfs() as port:
        yield port
