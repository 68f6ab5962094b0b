import sys

from tests.kernels.suites import kernel_tests, parse_options
from tests.runner.pool import run_tests

options = parse_options(sys.argv[1:])
sys.exit(run_tests(options.suite, kernel_tests(options), options))
