import pytest

from cellnet import communication


@pytest.fixture
def job(fresh_context):
    """Makes the test one rank of the launcher's job, or with no launcher a job of one."""
    communication.init()
    yield
    if communication.get_group_size() == 1:
        communication.release()
