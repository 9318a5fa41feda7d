import pytest

from tests.processes.workers import Worker


@pytest.fixture
def start():
    """Starts workers, and kills those that outlive the test."""
    workers = []

    def start(job, *args):
        workers.append(Worker(job, *args))
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()
