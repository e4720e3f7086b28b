import subprocess
import sys

import pytest

from runtime.profiling.hardware import cores
from tests.support import ROOT


@pytest.mark.skipif(cores() < 2, reason="needs two cores")
@pytest.mark.parametrize(("setting", "threads"), [({}, 1), ({"OMP_NUM_THREADS": "2"}, 2)])
def test_training_takes_one_thread_unless_the_user_asks_for_more(setting, threads):
    program = "import train.models.networks.training, torch; print(torch.get_num_threads())"
    printed = subprocess.check_output([sys.executable, "-c", program], env={"PYTHONPATH": str(ROOT)} | setting)
    assert int(printed) == threads
