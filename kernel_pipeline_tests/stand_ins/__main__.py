import sys

from kernel_pipeline_tests.stand_ins import build_hip_library

print(build_hip_library(*sys.argv[1:]))
