sources = files(
  'derived.c',
  'host.c',
  'op.c',
  'pool.c',
  'sample.c',
)
unit_tests += {'kernels': {'sources': sources, 'dependencies': [op_harness_dep]}}

subdir('array')
subdir('math')
subdir('nn')
